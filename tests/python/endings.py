"""Under `weft run` with 2 ranks: rank 0 ends with calls still open, long before rank 1 makes its own."""

import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

import weft.torch  # noqa: F401

folder, device, rank = sys.argv[1], sys.argv[2], int(os.environ["WEFT_RANK"])
dist.init_process_group("weft", f"file://{folder}/store", timedelta(seconds=300), world_size=2, rank=rank)
unused = dist.new_group(timeout=timedelta(seconds=300))
dist.all_reduce(torch.ones(1, device=device))
messages = [torch.full((count,), float(count), device=device) for count in (1, 3_000_000)]

if rank == 0:
    for message in messages:
        dist.isend(message, 1)
    dist.all_reduce(torch.ones(1, device=device), async_op=True)
    # These two never pair up, and must not keep it until the time limit.
    dist.isend(torch.ones(1, device=device), 1, unused)
    dist.irecv(torch.ones(1, device=device), 1, unused)
    sys.exit()

time.sleep(6)  # Longer than open receives get.
dist.all_reduce(total := torch.ones(1, device=device))
assert total.item() == 2
for message in messages:
    dist.recv(received := torch.zeros_like(message), 0)
    assert received.equal(message)
print("passed")
