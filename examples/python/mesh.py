"""FSDP 2 with tensor parallelism on a 2-D mesh. Start with `torchrun --nproc-per-node 4 mesh.py`."""

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import weft.torch  # noqa: F401

dist.init_process_group("weft")
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(dist.get_node_local_rank() % torch.cuda.device_count())
mesh = dist.init_device_mesh(device, (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "tensor"))

model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8), torch.nn.Tanh()).to(device)
parallelize_module(model, mesh["tensor"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(model, mesh=mesh["data"])

torch.manual_seed(mesh["data"].get_local_rank())  # Ranks that share a layer need the same inputs.
optimizer, losses = torch.optim.SGD(model.parameters(), lr=1.0), []
for inputs in torch.randn(50, 32, 8).to(device):
    optimizer.zero_grad()
    losses.append(torch.nn.functional.mse_loss(model(inputs), inputs.tanh()))
    losses[-1].backward()
    optimizer.step()

weights = torch.cat([part.full_tensor().flatten() for part in model.parameters()])
outcome = f"the loss went from {losses[0]:.3f} to {losses[-1]:.3f}, and the weights have the norm {weights.norm():.6f}"
print(f"rank {dist.get_rank()} over {dist.get_backend(mesh.get_group('tensor'))}: {outcome}\n", end="")
dist.destroy_process_group()
