"""Under torchrun: makes each case's calls with Weft on the device of argument 1, and with gloo on the CPU.

Inputs are small whole numbers, so that the order of a sum cannot matter. Further arguments choose cases.
"""

import contextlib
import faulthandler
import gc
import json
import os
import sys
import time
import warnings
from datetime import timedelta
from unittest import TestCase, mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed._symmetric_memory as symmetric_memory
from torch._subclasses import FakeTensorMode
from torch.distributed import ReduceOp
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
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


def is_chosen(case):
    return not sys.argv[2:] or case.__name__ in sys.argv[2:]


def compared(case):
    if not is_chosen(case):
        return
    results = []
    for group, device in ((dist.group.WORLD, DEVICE), (GLOO, torch.device("cpu"))):
        torch.manual_seed(RANK)
        results.append(list(case(group, device)))
    assert results[0], case.__name__
    torch.testing.assert_close(*results, check_device=False, msg=lambda problem: f"{case.__name__}: {problem}")
    say(case.__name__)


def checked(case):
    if is_chosen(case):
        case()
        say(case.__name__)


def raises(words, call, *arguments, **options):
    try:
        call(*arguments, **options)
    except RuntimeError as error:
        assert words in str(error), error
        return error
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
    assert dist.get_backend(mesh.get_group(1)) == "weft"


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
    for group_limit, wait_limit, words in ((2, 0, "rank 1 is late"), (3600, 0.2, "given to wait")):
        dist.barrier()
        group = dist.new_group(timeout=timedelta(seconds=group_limit))
        if RANK == 0:
            raises(words, dist.irecv(torch.ones(1, device=DEVICE), 1, group).wait, timedelta(seconds=wait_limit))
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
    assert work.get_future_result().wait() == 2  # WorkResult.COMM_ERROR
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
    group.abort()  # The call itself raises, if the fault is found that soon.
    dist.barrier()


@checked
def a_view_that_is_yet_to_be_negated_keeps_its_sign():
    view = torch.tensor([2j], device=DEVICE).conj().imag
    dist.all_gather_into_tensor(tensor := torch.zeros(SIZE, device=DEVICE), view)
    assert tensor.tolist() == [-2] * SIZE


@checked
def mistakes_are_named():
    error = raises("takes only the sum", dist.all_reduce, torch.ones(2).to_sparse(), ReduceOp.MAX)
    assert isinstance(error, weft.InvalidUsage) and isinstance(error, dist.DistBackendError)
    raises("cannot take an input of 2 elements", dist.all_gather_into_tensor, torch.ones(1), torch.ones(2))
    raises("must have one type", dist.all_gather_into_tensor, torch.ones(SIZE), torch.ones(1).int())
    raises("cannot be split", dist.all_to_all_single, torch.ones(SIZE), torch.ones(SIZE), [2] * SIZE)
    raises("cannot reduce int16", dist.all_reduce, torch.ones(2, dtype=torch.int16))
    group = dist.new_group()
    work = dist.all_reduce(tensor := torch.ones(RANK + 1), group=group, async_op=True)
    raises("different calls", work.wait)
    raises("different calls", work.get_future().wait)
    assert tensor.isnan().all() and work.get_future_result().wait() == 2  # WorkResult.COMM_ERROR
    group = dist.new_group()
    if RANK == 1:
        raises("cannot reduce", dist.all_reduce, torch.ones(2, dtype=torch.int16), group=group)
    raises("rejected", dist.all_reduce, torch.ones(2), group=group)


@compared
def messages_match_by_tag_and_from_any_source(group, _):
    for count in (1, 3_000_000):
        received = [torch.zeros(count) for _ in range(SIZE + 1)]
        if RANK == 1:
            for work in [dist.isend(numbers("cpu", count), 0, group, tag) for tag in (1, 2)]:
                work.wait()
        if RANK == 0:
            for tag in (2, 1):
                dist.recv(received[tag], 1, group, tag)
            for _ in range(1, SIZE):
                source = dist.recv(tensor := torch.zeros(count), None, group, 7)
                received[source] += tensor * source
        else:
            dist.send(numbers("cpu", count), 0, group, 7)
        dist.barrier(group)
        yield received


@compared
def a_posted_receive_needs_no_wait_to_proceed(group, _):
    tensor = torch.zeros(3_000_000, 2) if group is GLOO else torch.zeros(2, 3_000_000).T  # Gloo needs it contiguous.
    work = dist.irecv(tensor, PREVIOUS, group)
    dist.send(numbers("cpu", 3_000_000, 2), NEXT, group)
    dist.barrier(group)
    work.wait()
    yield tensor


@compared
def sparse_sums(group, device):
    for rows in (RANK * 2, 0):
        dense = torch.zeros(9, 3)
        dense[:rows] = numbers("cpu", rows, 3)
        dist.all_reduce(tensor := dense.to(device).to_sparse(1), group=group)
        yield tensor.to_dense()


@compared
def ddp_with_its_built_in_compression(group, device):
    def wrap(model):
        model = DistributedDataParallel(model, process_group=group)
        model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
        return model

    yield from (loss.half() for loss in train(wrap, device))


@checked
def a_receive_may_be_awaited_long_after_its_time_limit():
    group = dist.new_group(timeout=timedelta(seconds=2))
    work = dist.irecv(tensor := torch.zeros(1), PREVIOUS, group)
    time.sleep(2.5)
    dist.barrier()
    dist.send(torch.ones(1), NEXT, group)
    work.wait()
    assert tensor.item() == 1
    dist.barrier()
    dist.destroy_process_group(group)


@checked
def messages_before_and_after_the_first_collective_pair_up():
    group = dist.new_group()
    sent = [torch.full((count,), float(RANK), device=DEVICE) for count in (3, 3_000_000)]
    received = [torch.zeros_like(each) for each in sent]
    early = dist.isend(sent[0], NEXT, group) if RANK == 0 else None
    dist.all_reduce(torch.ones(1, device=DEVICE), group=group)
    works = [early or dist.isend(sent[0], NEXT, group), dist.irecv(received[0], PREVIOUS, group)]
    pair = dist.P2POp(dist.isend, sent[1], NEXT, group), dist.P2POp(dist.irecv, received[1], PREVIOUS, group)
    for work in works + dist.batch_isend_irecv(list(pair)):
        work.wait()
    assert all(each.eq(PREVIOUS).all() for each in received)
    dist.barrier(group)
    dist.destroy_process_group(group)


@checked
def the_first_message_with_a_rank_that_has_left_fails_at_once():
    def receive_without_a_wait(*arguments):
        dist.irecv(*arguments).get_future().wait()
        dist.barrier(arguments[-1])

    for call in (dist.recv, dist.send, receive_without_a_wait):
        group = dist.new_group()
        if RANK == 1:
            dist.destroy_process_group(group)
        dist.barrier()
        if RANK == 0:
            raises("has left", call, torch.ones(1, device=DEVICE), 1, group)
        dist.barrier()
        if RANK != 1:
            group.abort()


@checked
def a_time_limit_that_is_changed_applies():
    group = dist.new_group(timeout=timedelta(seconds=3))
    dist.all_reduce(tensor := torch.ones(1, device=DEVICE), group=group)
    group.set_timeout(timedelta(seconds=60))
    time.sleep(3.5 if RANK == 1 else 0)
    dist.all_reduce(tensor, group=group)
    assert tensor.item() == SIZE * SIZE
    dist.barrier()
    group.set_timeout(timedelta(seconds=0.5))
    if RANK != 1:
        raises("after 0.5 s", lambda: (dist.all_reduce(tensor, group=group), dist.barrier(group)))
    else:
        time.sleep(2)
    group.abort()
    dist.barrier(GLOO)


@checked
def a_monitored_barrier_names_who_is_missing():
    for waits_for_all, words in ((False, "rank 2 is late"), (True, "rank 2 (process")):
        group = dist.new_group()
        group.monitored_barrier(timedelta(seconds=30), wait_all_ranks=waits_for_all)
        if RANK != 2:
            raises(words, group.monitored_barrier, timedelta(seconds=0.5), wait_all_ranks=waits_for_all)
        dist.barrier()
        dist.destroy_process_group(group)


@checked
def a_call_s_own_limit_spares_older_messages():
    tensor = torch.ones(3_000_000)
    work = dist.isend(tensor, 1) if RANK == 0 else None
    time.sleep(1.5)
    dist.barrier()
    time.sleep(0.2 * RANK)
    dist.group.WORLD.monitored_barrier(timedelta(seconds=1.4))
    if RANK < 2:
        work.wait() if RANK == 0 else dist.recv(tensor, 0)


@checked
def calls_have_numbers_and_results():
    backend = dist.group.WORLD._get_backend(DEVICE)
    before = backend._get_sequence_number_for_group()
    work = dist.all_reduce(torch.ones(1, device=DEVICE), async_op=True)
    assert work.get_future_result().wait() == 0  # WorkResult.SUCCESS
    assert backend._get_sequence_number_for_group() == before + 1


@checked
def pytorch_s_tools_see_the_calls():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(torch.ones(3, device=DEVICE))
    assert {"c10d::allreduce_", "weft:all_reduce"} <= {event.name for event in profile.events()}
    with CommDebugMode() as mode:
        dist.all_reduce(torch.ones(3, device=DEVICE))
    assert mode.get_total_counts() == 1
    if not hasattr(torch._C._distributed_c10d, "FlightRecorderHook"):
        return  # Older versions record and check only in their own backends.
    dist.all_reduce(torch.ones(1234, device=DEVICE))
    dist.all_reduce(torch.ones(3, device="meta"))
    with FakeTensorMode():
        dist.all_reduce(torch.ones(3))
    entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="weft"))["entries"]
    assert any(entry["input_sizes"] == [[1234]] and entry["state"] == "completed" for entry in entries)
    with mock.patch.dict(os.environ, TORCH_DIST_NAN_CHECK="1"):
        group = dist.new_group()
    with TestCase().assertRaisesRegex(RuntimeError, "NaN"):
        dist.all_reduce(torch.full((1,), torch.nan), group=group)
    dist.destroy_process_group(group)


@checked
def each_device_goes_to_its_own_backend():
    group = dist.new_group(backend="cpu:gloo,cuda:weft")
    assert [group._get_backend(torch.device(kind)).name() for kind in ("cpu", "cuda")] == ["gloo", "weft"]
    for device in ("cpu", DEVICE):
        dist.all_reduce(tensor := torch.ones(1, device=device), group=group)
        assert tensor.item() == SIZE
    dist.destroy_process_group(group)


@checked
def groups_give_their_descriptors_back():
    def use_a_group():
        group = dist.new_group()
        work = dist.irecv(torch.ones(1), PREVIOUS, group)
        dist.send(torch.ones(1), NEXT, group)
        work.wait()
        dist.all_reduce(torch.ones(1, device=DEVICE), group=group, async_op=True).wait()
        dist.destroy_process_group(group)
        return group, work

    def count():
        dist.barrier()
        time.sleep(0.3)  # Links close in the background.
        return len(os.listdir("/proc/self/fd"))

    gc.disable()
    kept = [use_a_group()]
    before = count()
    kept += [use_a_group() for _ in range(50 if DEVICE.type == "cpu" else 10)]
    assert count() <= before, (before, count())
    gc.enable()


@checked
def symmetric_memory_takes_the_group():
    if DEVICE.type != "cuda":
        return  # PyTorch has it only for GPUs.
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    tensor = symmetric_memory.empty(4, device=DEVICE).fill_(RANK)
    handle = symmetric_memory.rendezvous(tensor, dist.group.WORLD)
    dist.barrier()
    assert handle.get_buffer(NEXT, (4,), tensor.dtype).eq(NEXT).all()
    dist.barrier()


@checked
def a_shrunk_group_keeps_the_ranks_of_the_job():
    group = dist.new_group([1, 2])
    if RANK != 0:
        raises("no rank was lost", weft.torch.shrink_group, group)
    dist.barrier()
    if RANK == 1:
        dist.destroy_process_group(group)
    if RANK == 2:
        assert dist.get_process_group_ranks(weft.torch.shrink_group(group)) == [2]
    dist.barrier()


@checked
def a_receive_that_fails_tells_its_tag():
    group = dist.new_group()
    dist.barrier()
    group.set_timeout(timedelta(seconds=1))
    if RANK == 1:
        dist.send(torch.ones(1), 0, group, 1)
    if RANK == 0:
        raises("with tag 2, and a message with tag 1", dist.recv, torch.ones(1), 1, group, 2)
    dist.barrier()


@checked
def groups_split_and_shrink():
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group("weft", device_id=DEVICE if DEVICE.type == "cuda" else None)
    if DEVICE.type == "cuda" or hasattr(torch._C._distributed_c10d, "FlightRecorderHook"):  # Older ones need a GPU.
        part = dist.split_group(split_ranks=[[0, 2]])
        if RANK != 1:
            dist.all_reduce(tensor := torch.full((1,), RANK, device=DEVICE), group=part)
            assert tensor.item() == 2
    whole = dist.new_group()
    pair = dist.new_group([0, 1])
    if RANK != 2:
        dist.all_reduce(tensor := torch.ones(1, device=DEVICE), group=pair)
        dist.all_reduce(tensor, group=(shrunk := dist.shrink_group([2], whole)))
        assert tensor.item() == 4
        assert all(
            loss.isfinite() for loss in train(lambda each: DistributedDataParallel(each, process_group=shrunk), DEVICE)
        )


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
