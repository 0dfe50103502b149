"""CuPy's binding of NCCL. NumPy makes and checks the data, so that CuPy compiles no kernel."""

import itertools

import cupy
import numpy
from cupy.cuda import nccl
from steps import NEXT, PREVIOUS, RANK, SIZE, exchange, expect_weft, run_steps, step

COUNT = 100_003
LAST = SIZE - 1
FLOAT = nccl.NCCL_FLOAT32
# The input of each rank, with a part for each rank.
ALL = numpy.random.default_rng(1).integers(1, 9, (SIZE, SIZE, COUNT)).astype(numpy.float32)

cupy.cuda.Device(RANK % cupy.cuda.runtime.getDeviceCount()).use()
stream = cupy.cuda.Stream(non_blocking=True)
stream.use()
given, out = cupy.asarray(ALL[RANK]), cupy.empty((SIZE, COUNT), numpy.float32)
IN, OUT = given.data.ptr, out.data.ptr
attempts = itertools.count()
comm: "nccl.NcclCommunicator"


def expect(expected: numpy.ndarray) -> None:
    numpy.testing.assert_array_equal(out.get().ravel()[: expected.size], expected.ravel())


@step
def start() -> None:
    global comm
    ids = exchange(f"id{next(attempts)}", nccl.get_unique_id() if RANK == 0 else None)
    comm = nccl.NcclCommunicator(SIZE, ids[0], RANK)
    assert (comm.rank_id(), comm.size(), comm.device_id()) == (RANK, SIZE, given.device.id)
    expect_weft()


@step
def all_reduce() -> None:
    ops = {nccl.NCCL_SUM: ALL.sum, nccl.NCCL_PROD: ALL.prod, nccl.NCCL_MAX: ALL.max, nccl.NCCL_MIN: ALL.min}
    for op, reduction in ops.items():
        comm.allReduce(IN, OUT, SIZE * COUNT, FLOAT, op, stream.ptr)
        expect(reduction(0))


@step
def broadcast_and_reduce() -> None:
    comm.broadcast(IN, OUT, COUNT, FLOAT, LAST, stream.ptr)
    expect(ALL[LAST, 0])
    comm.reduce(IN, OUT, COUNT, FLOAT, nccl.NCCL_SUM, LAST, stream.ptr)
    expect(ALL[:, 0].sum(0) if RANK == LAST else ALL[LAST, 0])


@step
def all_gather_and_reduce_scatter() -> None:
    comm.allGather(IN, OUT, COUNT, FLOAT, stream.ptr)
    expect(ALL[:, 0])
    comm.reduceScatter(IN, OUT, COUNT, FLOAT, nccl.NCCL_SUM, stream.ptr)
    expect(ALL[:, RANK].sum(0))


@step
def grouped_send_and_receive() -> None:
    nccl.groupStart()
    comm.recv(OUT, COUNT, FLOAT, PREVIOUS, stream.ptr)
    comm.send(IN, COUNT, FLOAT, NEXT, stream.ptr)
    nccl.groupEnd()
    expect(ALL[PREVIOUS, 0])


@step
def end() -> None:
    comm.check_async_error()
    comm.destroy()


run_steps(stream.synchronize, start)
