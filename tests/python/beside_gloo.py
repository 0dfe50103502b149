"""Under torchrun: makes each case's calls with Weft on the device of argument 1, and with gloo on the CPU.

Inputs are small whole numbers, so that the order of a sum cannot matter.
"""

import contextlib
import faulthandler
import os
import sys
import time
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import weft.torch

warnings.simplefilter("ignore", FutureWarning)  # The old names work in more versions.
faulthandler.dump_traceback_later(200, exit=True)
DEVICE = torch.device("cpu")
if sys.argv[1] == "cuda":
    DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(DEVICE)
dist.init_process_group("weft", timeout=timedelta(seconds=60))
GLOO = dist.new_group(backend="gloo")
RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def numbers(device, *shape, dtype=torch.float32):
    return torch.randint(1, 5, shape).to(device, dtype)


def say(name):
    os.write(sys.stdout.fileno(), f"rank {RANK}: {name} passed\n".encode())


def compared(case):
    results = []
    for group, device in ((dist.group.WORLD, DEVICE), (GLOO, torch.device("cpu"))):
        torch.manual_seed(RANK)
        results.append(list(case(group, device)))
    assert results[0], case.__name__
    torch.testing.assert_close(*results, check_device=False, msg=lambda problem: f"{case.__name__}: {problem}")
    say(case.__name__)


def checked(case):
    case()
    say(case.__name__)


def raises(words, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except RuntimeError as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error with '{words}'")


@compared
def reductions(group, device):
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8):
        bitwise = () if dtype.is_floating_point else (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR)
        for op in (ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX, *bitwise):
            dist.all_reduce(tensor := numbers(device, 7, dtype=dtype), op, group)
            yield tensor
            dist.reduce(tensor := numbers(device, 7, dtype=dtype), 1, op, group)
            yield tensor if RANK == 1 else None
    for tensor in (numbers(device), numbers(device, 0), numbers(device, 300_000), numbers(device, 3, 4).T):
        dist.all_reduce(tensor, group=group)
        yield tensor
    for tensor in (numbers(device, 4, dtype=torch.complex64), numbers(device, 4).requires_grad_()):
        dist.all_reduce(tensor, group=group)
        yield tensor.detach()
    dist.all_reduce(tensor := numbers(device, 9) > 3, ReduceOp.MAX, group)
    yield tensor
    dist.reduce_scatter_tensor(tensor := numbers(device, 5), numbers(device, 5 * SIZE), group=group)
    yield tensor
    dist.reduce_scatter(tensor := numbers(device, 5), [numbers(device, 5) for _ in range(SIZE)], group=group)
    yield tensor


@compared
def moves(group, device):
    for dtype in (torch.float32, torch.int64, torch.bool):

        def each(*shape, dtype=dtype):
            return [numbers(device, *shape, dtype=dtype) for _ in range(SIZE)]

        dist.broadcast(tensor := each(2, 3)[0].T, 1, group)
        yield tensor
        dist.all_gather(tensors := each(3), each(3)[0], group)
        yield tensors
        dist.all_gather_into_tensor(tensor := each(3 * SIZE)[0], each(3)[0], group)
        yield tensor
        dist.gather(each(3)[0], tensors := each(3) if RANK == 1 else None, 1, group)
        yield tensors
        dist.scatter(tensor := each(3)[0], each(3) if RANK == 1 else None, 1, group)
        yield tensor
        dist.all_to_all_single(tensor := each(2 * SIZE)[0], each(2 * SIZE)[0], group=group)
        yield tensor
        tensor, sent = each(RANK * SIZE, 2)[0], list(range(SIZE))
        dist.all_to_all_single(tensor, each(sum(sent), 2)[0], [RANK] * SIZE, sent, group)
        yield tensor


@compared
def objects(group, device):
    dist.all_gather_object(gathered := [None] * SIZE, {"rank": [RANK] * RANK}, group)
    dist.broadcast_object_list(told := [RANK, [RANK]], 1, group)
    dist.scatter_object_list(given := [None], [[rank] * 2 for rank in range(SIZE)], 0, group)
    dist.gather_object(RANK, collected := [0] * SIZE if RANK == 0 else None, 0, group)
    passed = [RANK]
    if RANK < 2:
        dist.send_object_list(passed, 1, group) if RANK == 0 else dist.recv_object_list(passed, 0, group)
    return gathered, told, given, collected, passed


@compared
def asynchronous_work(group, device):
    tensors = [numbers(device, 1000 * (index + 1)) for index in range(8)]
    works = [dist.all_reduce(tensor, group=group, async_op=True) for tensor in tensors]
    dist.broadcast(between := numbers(device, 3), 0, group)
    doubled = works[0].get_future().then(lambda done: done.value()[0] * 2)
    for work in reversed(works):
        work.wait()
    dist.barrier(group, async_op=True).wait()
    assert all(work.is_completed() for work in works)
    return *tensors, between, doubled.wait()


@compared
def messages(group, device):
    for count in (1, 1_000_000):
        sent, received = [numbers(device, count) for _ in "ab"], [numbers(device, count) for _ in "ab"]
        calls = (dist.isend, sent[0], NEXT), (dist.isend, sent[1], PREVIOUS)
        calls += (dist.irecv, received[0], PREVIOUS), (dist.irecv, received[1], NEXT)
        for work in dist.batch_isend_irecv([dist.P2POp(*call, group) for call in calls]):
            work.wait()
        yield received
    if RANK < 2:
        tensor = numbers(device, 4)
        dist.send(tensor, 0, group, tag=5) if RANK == 1 else dist.recv(tensor, 1, group, tag=5)
        yield tensor


@compared
def sub_groups(group, device):
    part = dist.new_group([0, SIZE - 1], backend=dist.get_backend(group))
    tensor = numbers(device, 5)
    if RANK in (0, SIZE - 1):
        dist.all_reduce(tensor, group=part)
        dist.broadcast(tensor[:2].mul_(RANK), SIZE - 1, part)
        dist.destroy_process_group(part)
    yield tensor


@compared
def functional_collectives_and_dtensor(group, device):
    yield functional.all_reduce(numbers(device, 5), "sum", group) + 0
    yield functional.all_gather_tensor(numbers(device, 5), 0, group) + 0
    yield functional.reduce_scatter_tensor(numbers(device, 2 * SIZE), "sum", 0, group) + 0
    yield functional.all_to_all_single(numbers(device, 2 * SIZE), None, None, group) + 0
    mesh = DeviceMesh.from_group(group, device.type)
    sharded = distribute_tensor(numbers(device, 7, 5), mesh, [Shard(0)])
    yield (sharded.T @ sharded).redistribute(mesh, [Replicate()]).to_local()


def train(wrap, device):
    model = wrap(torch.nn.Sequential(torch.nn.Linear(9, 30), torch.nn.Tanh(), torch.nn.Linear(30, 2)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        optimizer.zero_grad()
        loss = model(numbers(device, 6, 9)).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.detach()


@compared
def results_that_are_yet_to_be_awaited(group, device):
    dist.all_reduce(tensor := functional.all_reduce(numbers(device, 8), "sum", group)[4:], group=group)
    yield tensor + 0
    dist.broadcast(tensor := functional.all_reduce(numbers(device, 8), "sum", group), 0, group, async_op=True).wait()
    yield tensor + 0


@checked
def a_result_that_another_group_is_yet_to_give():
    other = dist.new_group()
    for group in (other, None):
        dist.all_reduce(torch.ones(1, device=DEVICE), group=group)  # Forms its team.
    tensor = torch.ones(8, device=DEVICE)
    time.sleep(0.2 * RANK)  # So that rank 0's first sum is late.
    tensor = functional.all_reduce(tensor, "sum", other)
    work = dist.all_gather_into_tensor(gathered := torch.empty(8 * SIZE, device=DEVICE), tensor, async_op=True)
    time.sleep(0.05)
    assert (tensor + 0).eq(SIZE).all(), tensor
    work.wait()
    assert gathered.eq(SIZE).all(), gathered
    dist.destroy_process_group(other)


@compared
def ddp(group, device):
    for options in ({"bucket_cap_mb": 0.0002}, {"find_unused_parameters": True}):
        yield from train(lambda model, o=options: DistributedDataParallel(model, process_group=group, **o), device)


@compared
def fsdp(group, device):
    yield from train(lambda model: fully_shard(model, mesh=DeviceMesh.from_group(group, device.type)), device)
    yield from train(lambda model: FullyShardedDataParallel(model, group, device_id=device), device)


@checked
def what_gloo_lacks():
    own = torch.full((2,), RANK + 1.0, device=DEVICE)
    dist.all_reduce(tensor := own.clone(), ReduceOp.AVG)
    assert tensor.tolist() == [(SIZE + 1) / 2] * 2
    dist.all_reduce(tensor := own.clone(), dist._make_nccl_premul_sum(2.0))
    assert tensor.tolist() == [SIZE * (SIZE + 1)] * 2
    ragged = [own.new_zeros(rank) for rank in range(SIZE)]
    dist.all_gather(ragged, own.new_full((RANK,), RANK))
    assert [part.tolist() for part in ragged] == [[rank] * rank for rank in range(SIZE)]
    dist.reduce_scatter(tensor := own.new_zeros(RANK), ragged)
    assert tensor.tolist() == [RANK * SIZE] * RANK
    dist.all_to_all(tensors := [own.new_zeros(RANK) for _ in ragged], [part + RANK for part in ragged])
    assert [part.tolist() for part in tensors] == [[RANK + rank] * RANK for rank in range(SIZE)]
    with torch.inference_mode():
        dist.all_reduce(tensor := own.repeat(2, 1).T, async_op=True).wait()
    assert tensor.unique().tolist() == [SIZE * (SIZE + 1) / 2]
    mesh = init_device_mesh(DEVICE.type, (1, SIZE))
    assert mesh.get_group(1).name() == dist.get_backend(mesh.get_group(1)) == "weft"


@checked
def a_gather_into_one_tensor():
    if not hasattr(dist, "gather_single"):
        return  # It is new in PyTorch.
    gathered = torch.zeros(SIZE, device=DEVICE) if RANK == 1 else None
    dist.gather_single(torch.full((1,), float(RANK), device=DEVICE), gathered, 1)
    assert gathered is None or gathered.tolist() == list(range(SIZE))


@checked
def a_callback_may_wait_for_a_call_of_its_own():
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.2 * RANK)  # So that the first call is still open when it gets its callback.
    first = dist.all_reduce(torch.ones(1, device=DEVICE), async_op=True)
    assert first.get_future().then(again).wait().item() == SIZE * SIZE


@checked
def the_calls_of_callbacks_pair_up_whichever_rank_is_slow():
    def again(done, index):
        time.sleep(0.1 * ((RANK + index) % 2))
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.2 * RANK)
    futures = []
    for index in range(4):
        work = dist.all_reduce(torch.full((1,), float(index), device=DEVICE), async_op=True)
        futures.append(work.get_future().then(lambda done, index=index: again(done, index)))
    assert [future.wait().item() for future in futures] == [index * SIZE * SIZE for index in range(4)]


@checked
def the_future_of_a_send_waits_for_it():
    tensor = torch.full((1_000_000,), float(RANK), device=DEVICE)
    if RANK == 0:
        dist.isend(tensor, 1).get_future().wait()[0].fill_(7)
    if RANK == 1:
        time.sleep(0.2)
        dist.recv(tensor, 0)
        assert not tensor.any()


@checked
def checkpoints_find_the_devices():
    model = torch.nn.Linear(2, 2).to(DEVICE)
    state = {"weight": torch.ones(2, 2), "bias": torch.ones(2)} if RANK == 0 else {}
    set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True, broadcast_from_rank0=True))
    assert model.weight.eq(1).all()


@checked
def time_limits_cover_a_first_message():
    # Nothing is ever sent. Either limit must also let the group end.
    for group_limit, wait_limit, words in ((3, 0, "gave up"), (3600, 0.2, "given to wait")):
        dist.barrier()
        group = dist.new_group(timeout=timedelta(seconds=group_limit))
        if RANK == 0:
            raises(words, dist.irecv(torch.ones(1), 1, group).wait, timedelta(seconds=wait_limit))
        dist.barrier()
        dist.destroy_process_group(group)


@checked
def a_wait_keeps_its_own_limit():
    group = dist.new_group()
    dist.all_reduce(tensor := torch.ones(1, device=DEVICE), group=group)
    assert tensor.item() == SIZE
    dist.barrier()
    if RANK == 0:
        raises("given to wait", dist.all_reduce(tensor, group=group, async_op=True).wait, timedelta(seconds=0.2))
    dist.barrier()
    dist.destroy_process_group(group)


@checked
def the_fault_of_a_message_is_not_lost():
    for notice in (dist.barrier, dist.destroy_process_group):
        group = dist.new_group([0, 1])
        if RANK == 0:
            with contextlib.suppress(weft.Error):
                dist.send(torch.ones(1, device=DEVICE), 1, group)

        def receive(group=group, notice=notice):
            work = dist.irecv(torch.ones(2, device=DEVICE), 0, group)
            while not work.is_completed():
                time.sleep(0.001)
            notice(group) if DEVICE.type == "cuda" else work.wait()

        if RANK == 1:
            raises("different calls", receive)
        dist.barrier(GLOO)  # Rank 0's stream is held until it aborts.
        if RANK < 2:
            with contextlib.suppress(weft.Error):
                group.abort()


@checked
def no_work_runs_on_the_output_of_a_failed_call():
    if DEVICE.type != "cuda":
        return  # There the call raises.
    group = dist.new_group()
    dist.all_reduce(torch.ones(1, device=DEVICE), group=group)
    tensor = torch.ones(1 + RANK, device=DEVICE)
    torch.cuda.synchronize()
    dist.barrier(GLOO)
    with contextlib.suppress(weft.InvalidUsage):  # Two other ranks may have found the fault already.
        dist.all_reduce(tensor, group=group)
    later = torch.cuda.current_stream().record_event()
    time.sleep(0.5)
    assert not later.query()
    dist.barrier(GLOO)
    group.abort()
    later.synchronize()


@checked
def a_failed_call_is_no_success_and_lets_other_groups_end():
    if DEVICE.type != "cuda":
        return  # There the call raises.
    failing, healthy = dist.new_group([0, 1]), dist.new_group([0, 1])
    if RANK > 1:
        return
    for group in (failing, healthy):
        dist.all_reduce(torch.ones(1, device=DEVICE), group=group)
    tensor, other = torch.ones(1 + RANK, device=DEVICE), torch.ones(1, device=DEVICE)
    torch.cuda.synchronize()
    dist.barrier(healthy)
    work = dist.all_reduce(tensor, group=failing, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert not work.is_success()
    dist.all_reduce(other, group=healthy)  # It is queued behind the failed call.
    dist.destroy_process_group(healthy)
    assert other.item() == 2
    assert tensor.isnan().all()
    failing.abort()


@checked
def a_rejected_call_does_not_hide_a_later_fault():
    group = dist.new_group()
    raises("cannot reduce int16", dist.all_reduce, torch.ones(2, dtype=torch.int16, device=DEVICE), group=group)

    def disagree_and_leave():
        dist.all_reduce(torch.ones(1 + RANK, device=DEVICE), group=group)
        dist.destroy_process_group(group)

    raises("different calls", disagree_and_leave)
    dist.barrier()


@checked
def half_a_message_is_never_taken_for_the_next():
    group = dist.new_group([0, 1])
    wrapper = distribute_tensor(torch.ones(1), DeviceMesh.from_group(GLOO, "cpu"), [Replicate()])
    if RANK == 0:
        raises("only wraps a tensor", group.send([wrapper], 1).wait)
        raises("aborted", dist.send, torch.tensor([42]), 1, group)
    if RANK == 1:
        raises("aborted", dist.recv, torch.tensor([7]), 0, group)


@checked
def a_view_that_is_yet_to_be_negated_keeps_its_sign():
    view = torch.tensor([2j], device=DEVICE).conj().imag
    dist.all_gather_into_tensor(tensor := torch.zeros(SIZE, device=DEVICE), view)
    assert tensor.tolist() == [-2] * SIZE


@checked
def mistakes_are_named():
    raises("give recv a src", dist.recv, torch.ones(1))
    raises("only strided", dist.all_reduce, torch.ones(2).to_sparse())
    raises("cannot reduce int16", dist.all_reduce, torch.ones(2, dtype=torch.int16))
    group = dist.new_group()
    if RANK == 0:
        raises("has tag 1, not 2", dist.recv, torch.ones(1), 1, group, 2)
        raises("aborted", dist.recv, torch.ones(1), 1, group, 1)
    if RANK == 1:
        dist.isend(torch.ones(1), 0, group, 1)
    work = dist.all_reduce(tensor := torch.ones(RANK + 1), group=group, async_op=True)
    raises("different calls", work.wait)
    raises("different calls", work.get_future().wait)
    assert tensor.isnan().all() and isinstance(work.exception(), weft.Error)
    group = dist.new_group()
    if RANK == 1:
        raises("only strided", dist.all_reduce, torch.ones(2).to_sparse(), group=group)
    raises("rejected", dist.all_reduce, torch.ones(2), group=group)


@checked
def a_second_world_has_the_same_store():
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group("weft")
    dist.all_reduce(tensor := torch.ones(1, device=DEVICE))
    assert tensor.item() == SIZE
    # The program must end although these never do.
    dist.irecv(torch.ones(1), NEXT)
    dist.barrier()
    if RANK == 0:
        dist.all_reduce(torch.ones(1), async_op=True)
