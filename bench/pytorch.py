#!/usr/bin/env python3
"""One rank of the benchmarks of the Python package, under torchrun. Rank 0 prints lines of "NAME FIGURE", in µs or MiB.

Weft and its peer take turns, and every result is checked. A figure is the median of the slowest rank's times.
"""

import argparse
import copy
import math
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import weft.torch

SIZES = [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
ROUNDS = 9
EPS = 1e-5
HIDDEN, LAYERS, BATCHES = 4096, 32, [1, 2, 4, 8, 16, 32, 64]

Call = Callable[[], object]


def report(calls: dict[str, Call], repeats: int, settle: Call = lambda: None, times_host: bool = False) -> None:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + ROUNDS):
        for name, call in calls.items():
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            issued = time.perf_counter()
            settle()
            taken = torch.tensor(((issued if times_host else time.perf_counter()) - start) * 1e6 / repeats)
            dist.all_reduce(taken, dist.ReduceOp.MAX)
            times[name].append(taken.item())
    if dist.get_rank() == 0:
        print(*(f"{name} {statistics.median(each[1:]):.3f}" for name, each in times.items()), sep="\n", flush=True)


def check_sums(calls: dict[str, Call], source: Tensor, target: Tensor) -> None:
    """Leaves zeros, which repeated sums do not overflow."""
    for name, call in calls.items():
        target.zero_()
        source.fill_(dist.get_rank() + 1)
        call()
        if not target.eq(sum(range(dist.get_world_size() + 1))).all():
            raise SystemExit(f"{name} gave a wrong sum")
    source.zero_()


def finish_on(device: torch.device) -> Call:
    return torch.cuda.synchronize if device.type == "cuda" else lambda: None


def calls_of_a_team(team: weft.Team, device: torch.device) -> None:
    """Of 1 KiB, to set beside `weft bench`."""
    source, target = torch.zeros(256, device=device), torch.zeros(256, device=device)
    calls: dict[str, Call] = {"call_torch": lambda: team.all_reduce(source, target)}
    if device.type == "cpu":
        arrays = source.numpy(), target.numpy()
        calls["call_numpy"] = lambda: team.all_reduce(arrays[0], arrays[1])
    check_sums(calls, source, target)
    report(calls, 5000, finish_on(device))


def all_reduce(groups: dict[str, Any], size: int) -> None:
    tensor = torch.empty(size // 4)

    def through(group: Any) -> Call:
        return lambda: dist.all_reduce(tensor, group=group)

    calls = {f"{name}_all_reduce_{size}": through(group) for name, group in groups.items()}
    check_sums(calls, tensor, tensor)
    report(calls, max(2, min(100, (16 << 20) // size)))


def host_times(groups: dict[str, Any], device: torch.device) -> None:
    """Of 1 KiB. The rounds are so short that the host never waits for the GPU."""
    tensor = torch.zeros(256, device=device)

    def calls_of(name: str, group: Any) -> dict[str, Call]:
        return {
            f"{name}_host_blocking": lambda: dist.all_reduce(tensor, group=group),
            f"{name}_host_asynchronous": lambda: dist.all_reduce(tensor, group=group, async_op=True).wait(),
            f"{name}_host_functional": lambda: functional.all_reduce(tensor, "sum", group).wait(),
        }

    for name, group in groups.items():
        calls = calls_of(name, group)
        check_sums({name: call for name, call in calls.items() if "functional" not in name}, tensor, tensor)
        if not functional.all_reduce(tensor + 1, "sum", group).eq(dist.get_world_size()).all():
            raise SystemExit(f"{name} gave a wrong functional sum")
    report(
        {name: call for each in groups.items() for name, call in calls_of(*each).items()},
        100,
        torch.cuda.synchronize,
        times_host=True,
    )


def memory_for_messages(device: torch.device) -> None:
    """The GPU memory that a rank takes for messages with every peer, and then for a collective too."""

    def used() -> float:
        torch.cuda.synchronize()
        dist.barrier()
        free, total = torch.cuda.mem_get_info()
        dist.barrier()
        return float((total - free) / (1 << 20) / math.ceil(size / torch.cuda.device_count()))

    rank, size = dist.get_rank(), dist.get_world_size()
    sent, received = torch.full((1 << 22,), float(rank), device=device), torch.zeros(1 << 22, device=device)
    received.eq(0).all().item()  # Loads PyTorch's own kernels.
    before, group = used(), dist.new_group()
    for step in range(1, size):
        for work in (dist.isend(sent, (rank + step) % size, group), dist.irecv(received, (rank - step) % size, group)):
            work.wait()
        if not received.eq((rank - step) % size).all():
            raise SystemExit("a message was wrong")
    alone = used() - before
    dist.all_reduce(sent, group=group)
    both = used() - before
    if rank == 0:
        print(f"mib_with_messages {alone:.1f}\nmib_with_collectives_too {both:.1f}", flush=True)


def add_and_normalize(part: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    residual = residual + part
    return torch.nn.functional.rms_norm(residual, [HIDDEN], weight, EPS), residual


def decode(team: weft.Team, peer: Any, batch: int, weights: list[Tensor]) -> None:
    """Each layer is two pairs of matrices, for attention's projections and the MLP.

    A pair ends in an all-reduce, a residual and a norm. Weft fuses them. After the peer's, Inductor makes one kernel.
    """
    torch.manual_seed(0)
    tokens = torch.randn(batch, HIDDEN, dtype=torch.bfloat16, device="cuda")
    weight = torch.ones_like(tokens[0])
    compiled = torch.compile(add_and_normalize, dynamic=False)

    def fused(part: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        team.all_reduce_rms_norm(part, residual, weight, EPS)
        return part, residual

    def separate(part: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        dist.all_reduce(part, group=peer)
        norm, residual = compiled(part, residual, weight)
        return norm, residual

    def step(finish: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]) -> Tensor:
        state, residual = tokens, tokens.clone()
        for widening, narrowing in zip(weights[::2], weights[1::2], strict=True):
            state, residual = finish(torch.nn.functional.silu(state @ widening) @ narrowing, residual)
        return state

    calls: dict[str, Call] = {}
    results = []
    for name, finish in (("weft", fused), ("peer", separate)):
        step(finish)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
            results.append(step(finish))
        calls[f"{name}_decode_{batch}"] = graph.replay
    report(calls, 5, torch.cuda.synchronize)
    torch.testing.assert_close(*results, rtol=0.05, atol=0.25)


def weights_to_decode_with() -> list[Tensor]:
    torch.manual_seed(dist.get_rank())
    weights = []
    for inner in [HIDDEN, 4 * HIDDEN] * LAYERS:
        for rows, columns in ((HIDDEN, inner // dist.get_world_size()), (inner // dist.get_world_size(), HIDDEN)):
            weights.append(torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda") * (0.5 / HIDDEN**0.5))
    return weights


def ddp(groups: dict[str, Any], device: torch.device) -> None:
    width, batch = (4096, 256) if device.type == "cuda" else (1024, 16)
    torch.manual_seed(dist.get_rank())
    layers = [each for _ in range(8) for each in (torch.nn.Linear(width, width), torch.nn.GELU())]
    original, inputs = torch.nn.Sequential(*layers).to(device), torch.randn(batch, width, device=device)
    models = []

    def trainer(group: Any) -> Call:
        model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(original), process_group=group)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        models.append(model)
        return lambda: (optimizer.zero_grad(), model(inputs).square().mean().backward(), optimizer.step())

    calls = {f"{name}_ddp": trainer(group) for name, group in groups.items()}
    report(calls, 3, finish_on(device))
    torch.testing.assert_close(*(model.state_dict() for model in models))


def fsdp(groups: dict[str, Any], device: torch.device) -> None:
    """A step of FSDP 2 on a transformer of four layers. A GPU computes in BFloat16, and sums gradients in Float32."""
    on_gpu = device.type == "cuda"
    width, tokens = (768, 512) if on_gpu else (64, 16)
    precision = MixedPrecisionPolicy(torch.bfloat16 if on_gpu else torch.float32, reduce_dtype=torch.float32)
    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout=0, batch_first=True, norm_first=True)
        for _ in range(4)
    ]
    original = torch.nn.Sequential(*layers).to(device)
    torch.manual_seed(1 + dist.get_rank())
    inputs, targets = torch.randn(2, 4, tokens, width, device=device)

    def sharded(group: Any) -> Any:
        model, mesh = copy.deepcopy(original), DeviceMesh.from_group(group, device.type)
        for module in (*model, model):
            fully_shard(module, mesh=mesh, mp_policy=precision)
        return model

    def trainer(model: Any) -> Call:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def step() -> None:
            optimizer.zero_grad()
            (model(inputs).float() - targets).square().mean().backward()
            optimizer.step()

        return step

    def shards(model: Any) -> Tensor:
        return torch.cat([parameter.detach().to_local().flatten() for parameter in model.parameters()])

    models = {name: sharded(group) for name, group in groups.items()}
    before = shards(models["weft"])
    report({f"{name}_fsdp": trainer(model) for name, model in models.items()}, 2, finish_on(device))
    # The weights change little, so only the changes show a wrong gradient.
    ours, theirs = (shards(model) - before for model in models.values())
    if not (ours - theirs).norm() < 0.02 * theirs.norm():
        raise SystemExit("FSDP trained other weights on Weft than on its peer")


def pretend_hosts(hosts: int) -> None:
    host = f"bench-{int(os.environ['RANK']) * hosts // int(os.environ['WORLD_SIZE'])}"
    os.environ.update(WEFT_HOSTID=host, NCCL_HOSTID=host, WEFT_IB_DISABLE="1", NCCL_NET="Socket")


def measure_all(groups: dict[str, Any], device: torch.device, only_host: bool) -> None:
    if device.type == "cuda":
        memory_for_messages(device)
        host_times(groups, device)
        if only_host:
            return
    team = weft.Team.from_environment("cpu" if device.type == "cpu" else f"gpu:{device.index}")
    if device.type == "cuda":
        weights = weights_to_decode_with()
        for batch in BATCHES:
            decode(team, groups["peer"], batch, weights)
    else:
        for size in SIZES:
            all_reduce(groups, size)
    calls_of_a_team(team, device)
    ddp(groups, device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "gpu"))
    parser.add_argument("--only-host", action="store_true", help="on a GPU, measure only host times and memory")
    parser.add_argument("--fsdp", action="store_true", help="measure a step of FSDP 2 instead")
    parser.add_argument("--hosts", type=int, default=1, help="split the ranks evenly over this many pretended hosts")
    arguments = parser.parse_args()
    if arguments.hosts < 1 or int(os.environ["WORLD_SIZE"]) % arguments.hosts != 0:
        parser.error("--hosts must divide the number of ranks")
    if arguments.hosts > 1:
        pretend_hosts(arguments.hosts)
    on_gpu = arguments.device == "gpu"
    dist.init_process_group("weft")
    groups = {"weft": dist.group.WORLD, "peer": dist.new_group(backend="nccl" if on_gpu else "gloo")}
    device = torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count()))
    if arguments.fsdp:
        fsdp(groups, device)
    else:
        measure_all(groups, device, arguments.only_host)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
