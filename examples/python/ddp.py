"""Start with `torchrun --nproc-per-node 2 ddp.py`."""

import os

import torch
import torch.distributed as dist

import weft.torch  # noqa: F401

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
dist.init_process_group("weft")

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1, device=device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    inputs = torch.randn(32, 8, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
    optimizer.step()

print(f"rank {dist.get_rank()}: the mean weight is {model.module.weight.mean():.2f}")
dist.destroy_process_group()
