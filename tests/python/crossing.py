"""Under torchrun, on a GPU with one hardware queue: large messages go round a ring in one batch."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

import weft.torch  # noqa: F401

os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("weft")
rank, size = dist.get_rank(), dist.get_world_size()

# After a collective the messages take the group's team, and before it one for each peer.
for after_a_collective in (True, False):
    group = dist.new_group(timeout=timedelta(seconds=15))
    if after_a_collective:
        dist.all_reduce(torch.ones(1, device="cuda"), group=group)
    sent = torch.full((30_000_000,), rank, device="cuda")
    received = torch.empty_like(sent)
    calls = [(dist.irecv, received, (rank - 1) % size), (dist.isend, sent, (rank + 1) % size)]
    for work in dist.batch_isend_irecv([dist.P2POp(*call, group) for call in calls]):
        work.wait()
    assert received.eq((rank - 1) % size).all()
print("passed")
dist.destroy_process_group()
