"""PyTorch's distributed features, each checked against what one process computes."""

import copy
import itertools
import os
from typing import Any

import torch
import torch.distributed as dist
from steps import FOLDER, NEXT, PREVIOUS, RANK, SIZE, expect_weft, run_steps, step
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # Else a fault ends the process, and the steps after it.
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())
RANKS = range(SIZE)
LAST = SIZE - 1
COUNTS = (1, 1000, 1_000_003)
attempts = itertools.count()


def values(rank: int, count: int = 1000, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Small whole numbers, whose sums and products are exact in every type."""
    return ((torch.arange(count, device=DEVICE) * (rank + 1) // 3 + rank) % 3 + 1).to(dtype)


def of_all(count: int = 1000, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.stack([values(rank, count, dtype) for rank in RANKS])


def blank(*shape: int) -> torch.Tensor:
    return torch.full(shape, -1.0, device=DEVICE)


def same(actual: torch.Tensor, expected: torch.Tensor) -> None:
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0)


def expect_to_sum(tensor: torch.Tensor, ranks: Any = RANKS, group: Any = None) -> None:
    dist.all_reduce(tensor.copy_(values(RANK, len(tensor))), group=group)
    same(tensor, sum(values(rank, len(tensor)) for rank in ranks))


def connect(**options: Any) -> None:
    store = f"file://{FOLDER}/store{next(attempts)}"
    dist.init_process_group("nccl", init_method=store, rank=RANK, world_size=SIZE, **options)


def reconnect() -> None:
    if dist.is_initialized():
        dist.distributed_c10d._abort_process_group()
    connect(device_id=DEVICE)


def trade(out: torch.Tensor, given: torch.Tensor) -> None:
    messages = [dist.P2POp(dist.irecv, out, PREVIOUS), dist.P2POp(dist.isend, given, NEXT)]
    for work in dist.batch_isend_irecv(messages[:: 1 if RANK % 2 else -1]):
        work.wait()


@step
def start() -> None:
    torch.cuda.set_device(DEVICE)
    connect(device_id=DEVICE)
    dist.barrier()
    expect_weft()


@step
def all_reduce() -> None:
    dtypes = (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.int64, torch.uint8)
    for count, dtype in itertools.product(COUNTS, dtypes):
        each = of_all(count, torch.float64)
        results = {"SUM": each.sum(0), "MAX": each.amax(0), "MIN": each.amin(0), "PRODUCT": each[0].clone()}
        for row in each[1:]:
            results["PRODUCT"] *= row
        if dtype.is_floating_point:
            results["AVG"] = each.sum(0) / SIZE
        for op, expected in results.items():
            tensor = values(RANK, count, dtype)
            dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
            same(tensor, expected)


@step
def broadcast_and_reduce() -> None:
    for count in COUNTS:
        tensor = values(RANK, count)
        dist.broadcast(tensor, LAST)
        same(tensor, values(LAST, count))
        tensor = values(RANK, count)
        dist.reduce(tensor, LAST)
        if RANK == LAST:
            same(tensor, of_all(count).sum(0))


@step
def all_gather() -> None:
    for count in COUNTS:
        out = blank(SIZE * count)
        dist.all_gather_into_tensor(out, values(RANK, count))
        same(out, of_all(count).flatten())
    uneven = [blank(rank + 5) for rank in RANKS]
    dist.all_gather(uneven, values(RANK, RANK + 5))
    same(torch.cat(uneven), torch.cat([values(rank, rank + 5) for rank in RANKS]))


@step
def reduce_scatter() -> None:
    for count in COUNTS:
        out = blank(count)
        dist.reduce_scatter_tensor(out, values(RANK, SIZE * count))
        same(out, of_all(SIZE * count).sum(0).chunk(SIZE)[RANK])
    out = blank(RANK + 5)
    dist.reduce_scatter(out, [values(RANK, rank + 5) for rank in RANKS])
    same(out, of_all(RANK + 5).sum(0))


@step
def all_to_all() -> None:
    for count in COUNTS:
        out = blank(SIZE * count)
        dist.all_to_all_single(out, values(RANK, SIZE * count))
        same(out, of_all(SIZE * count).chunk(SIZE, 1)[RANK].flatten())
    counts = [(RANK + rank) % 3 * 700 for rank in RANKS]  # Some are zero.
    out = blank(sum(counts))
    dist.all_to_all_single(out, torch.cat([values(RANK + 2 * rank, counts[rank]) for rank in RANKS]), counts, counts)
    same(out, torch.cat([values(rank + 2 * RANK, counts[rank]) for rank in RANKS]))


@step
def gather_and_scatter() -> None:
    parts = [blank(1000) for _ in RANKS] if RANK == LAST else None
    dist.gather(values(RANK), parts, LAST)
    if parts:
        same(torch.stack(parts), of_all())
    out = blank(1000)
    dist.scatter(out, parts, LAST)
    same(out, values(RANK))


@step
def objects() -> None:
    gathered = [None] * SIZE
    dist.all_gather_object(gathered, "x" * RANK)
    assert gathered == ["x" * rank for rank in RANKS], gathered


@step
def coalesced_calls() -> None:
    tensors = [values(RANK, count) for count in COUNTS]
    with dist._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor)
    for tensor in tensors:
        same(tensor, of_all(len(tensor)).sum(0))


@step
def send_and_receive() -> None:
    for count in COUNTS:
        tensor = values(RANK, count)
        if RANK > 0:
            dist.recv(tensor, PREVIOUS)
        if RANK < LAST:
            dist.send(tensor, NEXT)
        same(tensor, values(0, count))


@step
def batched_send_and_receive() -> None:
    for count in COUNTS:
        out = blank(count)
        trade(out, values(RANK, count))
        same(out, values(PREVIOUS, count))


@step
def premultiplied_sums() -> None:
    expected = sum(values(rank, SIZE * 1000) * (rank + 0.5) for rank in RANKS)
    for factor in (RANK + 0.5, torch.tensor([RANK + 0.5], device=DEVICE)):
        op = dist._make_nccl_premul_sum(factor)
        tensor, part = values(RANK, SIZE * 1000), blank(1000)
        dist.reduce_scatter_tensor(part, tensor, op)
        dist.all_reduce(tensor, op)
        same(part, expected.chunk(SIZE)[RANK])
        same(tensor, expected)


@step
def overlapping_and_empty_tensors() -> None:
    for count in COUNTS:
        tensor = values(RANK, SIZE * count)
        dist.reduce_scatter_tensor(tensor[:count], tensor)
        same(tensor[:count], of_all(SIZE * count).sum(0).chunk(SIZE)[RANK])
        tensor = values(RANK, count)
        trade(tensor, tensor)
        same(tensor, values(PREVIOUS, count))
    if RANK == 0:
        dist.all_reduce(blank(0))
    expect_to_sum(blank(1000))


@step
def sub_groups() -> None:
    halves = [list(RANKS[0::2]), list(RANKS[1::2])]
    groups = [dist.new_group(ranks) for ranks in halves]
    expect_to_sum(blank(1000), halves[RANK % 2], groups[RANK % 2])
    expect_to_sum(blank(1000))
    dist.destroy_process_group(groups[RANK % 2])


def expect_to_train(wrap: Any) -> None:
    """Each rank has a part of the batch, and must end with the model that the whole batch gives."""
    torch.manual_seed(1)
    alone = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 7)).to(DEVICE)
    batch = torch.randn(8 * SIZE, 64).to(DEVICE)
    shared = wrap(copy.deepcopy(alone))
    for _, (model, inputs) in itertools.product(range(3), [(alone, batch), (shared, batch.chunk(SIZE)[RANK])]):
        model(inputs).square().mean().backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.sub_(parameter.grad, alpha=0.05)
                parameter.grad = None
    with torch.no_grad():
        torch.testing.assert_close(shared(batch), alone(batch), rtol=1e-4, atol=1e-4)


@step
def ddp() -> None:
    expect_to_train(lambda model: torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01))


@step
def fsdp1() -> None:
    expect_to_train(lambda model: FullyShardedDataParallel(model, device_id=DEVICE))


@step
def fsdp2() -> None:
    def shard(model: torch.nn.Sequential) -> torch.nn.Module:
        for module in (model[0], model[2], model):
            fully_shard(module)
        return model

    expect_to_train(shard)


@step
def cuda_graphs() -> None:
    count = SIZE * 50_000
    given, total, part, received = blank(count), blank(count), blank(count // SIZE), blank(count)

    def work() -> None:
        dist.all_reduce(total.copy_(given))
        dist.reduce_scatter_tensor(part, given, dist._make_nccl_premul_sum(2.0))
        trade(received, given)

    work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    for replay in range(20):
        given.copy_(values(RANK, count) + replay)
        graph.replay()
        expect_to_sum(blank(7 + 1000 * replay))
        same(total, of_all(count).sum(0) + SIZE * replay)
        same(part, 2 * total.chunk(SIZE)[RANK])
        same(received, values(PREVIOUS, count) + replay)


@step
def registered_pools() -> None:
    backend = dist.group.WORLD._get_backend(DEVICE)
    for as_window in (False, True):
        # PyTorch offers NCCL's allocator only on a GPU that has multicast.
        pool = torch.cuda.MemPool(backend.mem_allocator if backend.supports_tensor_alloc(DEVICE) else None)
        with torch.cuda.use_mem_pool(pool):
            tensor = torch.empty(4 << 20, device=DEVICE)
        backend.register_mem_pool(pool, symm=as_window)
        expect_to_sum(tensor)
        backend.deregister_mem_pool(pool)
        del tensor, pool


@step
def expandable_segments() -> None:
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    for count in (20 << 20, 30 << 20):  # The second lies at the same addresses, in other memory.
        torch.cuda.empty_cache()
        tensor = blank(count)
        around = [
            each
            for each in torch.cuda.memory_snapshot()
            if 0 <= tensor.data_ptr() - each["address"] < each["total_size"]
        ]
        assert around[0]["is_expandable"]
        expect_to_sum(tensor)
        out = blank(count)
        trade(out, values(RANK, count))
        same(out, values(PREVIOUS, count))
        del tensor, out


@step
def abort() -> None:
    reconnect()
    expect_to_sum(blank(1000))


@step
def lazy_non_blocking_start() -> None:
    dist.destroy_process_group()
    options = dist.ProcessGroupNCCL.Options()
    options.config.blocking = 0
    connect(pg_options=options)
    expect_to_sum(blank(1000))
    send_and_receive()  # On a communicator for each pair.


@step
def end() -> None:
    dist.destroy_process_group()


run_steps(torch.cuda.synchronize, reconnect)
