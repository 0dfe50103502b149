"""Under `weft run`: sums the GPU arrays of each library that is installed."""

import ctypes
import importlib.util
import os
import signal
import threading
import time
import unittest

import numpy as np
import torch

import weft
from weft.torch import ops

check = unittest.TestCase()
team = weft.Team.from_environment()
own, total = team.rank + 1, sum(range(team.size + 1))
torch.cuda.set_device(int(team.device.removeprefix("gpu:")))

check.assertRaisesRegex(weft.InvalidUsage, "is on cpu, but the team is on gpu", team.all_reduce, np.ones(1))

# A call in any stream but the library's current one would come before the values do.
with torch.cuda.stream(torch.cuda.Stream()):
    tensor = torch.zeros(1000, device="cuda", dtype=torch.bfloat16)
    torch.cuda._sleep(100_000_000)
    team.all_reduce(tensor.fill_(own))
    assert tensor.eq(total).all()
    # Another stream must wait for that one.
    torch.cuda._sleep(100_000_000)
    team.all_reduce(tensor.fill_(own), stream=(other := torch.cuda.Stream()))
    other.synchronize()
    assert tensor.eq(total).all()

# PyTorch would reuse the memory of a dropped input while a stream that it does not know of is yet to read it.
with torch.cuda.stream(other):
    torch.cuda._sleep(100_000_000)
team.all_reduce(torch.full_like(tensor, own), tensor, stream=other)
overwritten = [torch.zeros_like(tensor) for _ in range(8)]
other.synchronize()
assert tensor.eq(total).all()

allocated = torch.from_dlpack(team.allocate(4 << 20)).view(torch.float32)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    team.all_reduce(allocated)
for scale in (1, 2):
    allocated.fill_(own * scale)
    graph.replay()
    assert allocated.eq(total * scale).all()

# The fused norm, through Inductor and in a graph, gives each row the bits that the CPU gives it alone.
on_cpu, key = weft.Team.from_environment("cpu"), ops.key_of(team)


@torch.compile(fullgraph=True, dynamic=True)
def layer(x, residual, weight):
    x, residual = x * 2, residual * 2
    ops.all_reduce_rms_norm(key, x, residual, weight, 1e-5)
    return x, residual


torch.manual_seed(team.rank)
rows, residuals = torch.randn(2, 300, 4096, dtype=torch.bfloat16)
weight = torch.randn(4096, dtype=torch.bfloat16)
wanted = rows * 2, residuals * 2
for row, residual in zip(*wanted, strict=True):
    on_cpu.all_reduce_rms_norm(row, residual, weight, 1e-5)
for tokens in (2, 64, 300):
    arguments = rows[:tokens].cuda(), residuals[:tokens].cuda(), weight.cuda()
    layer(*arguments)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = layer(*arguments)
    graph.replay()
    assert all(torch.equal(result.cpu(), each[:tokens]) for result, each in zip(results, wanted, strict=True))

if importlib.util.find_spec("cupy"):
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        for given in (None, stream, stream.ptr):
            team.all_reduce(array := cupy.full(1000, own, "f4"), stream=given)
            assert (array == total).all()

if importlib.util.find_spec("jax_plugins"):
    import jax

    array = jax.numpy.full(1000, own, "f4", device=jax.devices()[torch.cuda.current_device()])
    team.all_reduce(array, tensor := torch.zeros(1000, device="cuda"))
    assert tensor.eq(total).all()

# A close that waits for a call that the others never make can be aborted.
lonely = team.split(0)
tensor = torch.ones(1, device="cuda")
if team.rank == 0:
    lonely.all_reduce(tensor)
    threading.Timer(0.2, lonely.abort).start()
    lonely.close()
    assert tensor.isnan().all()

# So can Ctrl-C, which leaves the team closed.
lonely = team.split(0)
if team.rank == 0:
    lonely.all_reduce(tensor.fill_(1))
    assert not lonely.idle()
    threading.Timer(0.1, lonely.idle).start()  # It must not keep the GIL from that wait.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    check.assertRaises(KeyboardInterrupt, lonely.close)
    check.assertRaisesRegex(weft.InvalidUsage, "closed", lonely.barrier)
    assert tensor.isnan().all()
team.all_reduce(tensor.fill_(own))
assert tensor.item() == total

team.check()

# A send that is open when the program ends arrives, even if Python never collects the team.
tensor = torch.full((3_000_000,), float(own), device="cuda")
if team.rank == 0:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((team, tensor)))
    team.send(tensor, 1)
if team.rank == 1:
    time.sleep(3)
    team.recv(tensor, 0)
    assert tensor.eq(1).all()
print("passed")
