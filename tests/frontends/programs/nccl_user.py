"""Loads NCCL as the client that argument 1 describes does, sums on two ranks in one thread, and prints the result."""

import ctypes
import os
import sys

FLOAT32, SUM = 7, 0

nccl = ctypes.CDLL({"linked": None, "vllm": os.environ.get("VLLM_NCCL_SO_PATH")}.get(sys.argv[1], sys.argv[1]))
comms = (ctypes.c_void_p * 2)()
values = [ctypes.c_float(1), ctypes.c_float(2)]
results = [nccl.ncclCommInitAll(comms, 2, None), nccl.ncclGroupStart()]
for comm, value in zip(comms, map(ctypes.byref, values), strict=True):
    results.append(nccl.pncclAllReduce(value, value, ctypes.c_size_t(1), FLOAT32, SUM, ctypes.c_void_p(comm), None))
results.append(nccl.ncclGroupEnd())
assert not any(results), results
print([value.value for value in values])
