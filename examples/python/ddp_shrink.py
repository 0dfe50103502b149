"""DDP that loses a process and goes on. Start with `weft run -n 3 --keep-going -- python ddp_shrink.py FOLDER`."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import weft.torch

rank, size = int(os.environ["WEFT_RANK"]), int(os.environ["WEFT_NRANKS"])
gpus = torch.cuda.device_count()
device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
# The store is a file, since one that rank 0 serves would end with rank 0.
options = weft.torch.Options(holds_stream_on_fault=False)
dist.init_process_group("weft", f"file://{sys.argv[1]}/store", world_size=size, rank=rank, pg_options=options)

layer = torch.nn.Linear(8, 1, device=device)
optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
model, step, last_step_at = DistributedDataParallel(layer), 0, time.monotonic()
longest_pause = 0.0
while step < 100:
    if step == 20 and rank == size - 1:
        os.kill(os.getpid(), signal.SIGKILL)
    inputs = torch.randn(32, 8, device=device)
    try:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
        dist.barrier()  # On a GPU this raises a fault before the optimizer takes gradients of NaN.
    except RuntimeError as error:  # DDP passes Weft's error on as this.
        print(f"rank {rank}: {error}\n", end="")
        weft.torch.shrink_group()
        # Ranks can see a fault in different steps, so all take the first one's weights and step.
        model, shared = DistributedDataParallel(layer), [step]
        dist.broadcast_object_list(shared, group_src=0)
        step = shared[0]
        continue
    optimizer.step()
    step += 1
    if step > 10:
        longest_pause = max(longest_pause, time.monotonic() - last_step_at)
    last_step_at = time.monotonic()

outcome = f"the mean weight is {layer.weight.mean():.2f}, and the longest step took {longest_pause:.2f} s"
print(f"rank {rank} of {dist.get_world_size()}: {outcome}\n", end="")
dist.destroy_process_group()
