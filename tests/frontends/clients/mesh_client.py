"""FSDP 2 on a 2 x 2 mesh of four ranks, checked against what one process computes.

Argument 2 is the backend, which is nccl if left out, and argument 3 is cuda or cpu.

Each rank is in two groups, whose collectives wait in streams of their own while matrix products run. The layers are
sized so that those collectives have 16 to 66 KB.
"""

import copy
import sys
from collections.abc import Callable

import torch
import torch.distributed as dist
from steps import FOLDER, RANK, SIZE, expect_weft, run_steps, step
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

BACKEND, KIND = sys.argv[2:] or ("nccl", "cuda")
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count()) if KIND == "cuda" else torch.device("cpu")
WIDTH, LAYERS, ROWS, STEPS = 128, 4, 256, 6


def expect_to_train(wrap: Callable[[torch.nn.Sequential], None], part: int, parts: int) -> None:
    """This rank has one of the batch's parts."""
    torch.manual_seed(1)
    layers = [each for _ in range(LAYERS) for each in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())]
    alone = torch.nn.Sequential(*layers).to(DEVICE)
    batches = torch.randn(STEPS, ROWS, WIDTH).to(DEVICE)
    wrap(shared := copy.deepcopy(alone))
    with torch.no_grad():
        untrained = alone(batches[0])

    # The shared model goes first, so that the kernels of its backward pass are loaded while collectives wait.
    for model, own in ((shared, batches.chunk(parts, 1)[part]), (alone, batches)):
        optimizer = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.5)
        for inputs in own:
            optimizer.zero_grad()
            (model(inputs) - inputs.sin()).square().mean().backward()
            optimizer.step()

    with torch.no_grad():
        expected = alone(batches[0])
        assert (expected - untrained).abs().max() > 0.01, "the training changed too little to tell"
        torch.testing.assert_close(shared(batches[0]), expected, rtol=1e-4, atol=1e-4)


def shard(model: torch.nn.Sequential, mesh: DeviceMesh) -> None:
    for module in (*model[::2], model):
        fully_shard(module, mesh=mesh)


@step
def start() -> None:
    if BACKEND == "weft":
        import weft.torch  # noqa: F401
    if KIND == "cuda":
        torch.cuda.set_device(DEVICE)
    dist.init_process_group(BACKEND, init_method=f"file://{FOLDER}/store", rank=RANK, world_size=SIZE)
    dist.all_reduce(torch.ones(1, device=DEVICE))
    expect_weft()


@step
def with_replicas() -> None:
    """HSDP: reduce-scatters in one dimension, and all-reduces of 33 KB in the other."""
    mesh = init_device_mesh(KIND, (2, 2), mesh_dim_names=("replicas", "shards"))
    expect_to_train(lambda model: shard(model, mesh), RANK, SIZE)


@step
def with_tensor_parallelism() -> None:
    mesh = init_device_mesh(KIND, (2, 2), mesh_dim_names=("shards", "tensors"))

    def wrap(model: torch.nn.Sequential) -> None:
        plan = {str(2 * layer): RowwiseParallel() if layer % 2 else ColwiseParallel() for layer in range(LAYERS)}
        parallelize_module(model, mesh["tensors"], plan)
        shard(model, mesh["shards"])

    expect_to_train(wrap, mesh.get_local_rank("shards"), 2)


@step
def end() -> None:
    dist.destroy_process_group()


run_steps(torch.cuda.synchronize if KIND == "cuda" else lambda: None)
