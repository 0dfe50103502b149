"""Programs for test_trace.py, whose ranks are threads in Weft's NCCL library:  traced.py LIBRARY SCENE"""

import ctypes
import os
import resource
import signal
import socket
import sys
from contextlib import contextmanager

INT32, FLOAT32, SUM, MAX = 2, 7, 0, 2

nccl = ctypes.CDLL(sys.argv[1])
size = ctypes.c_size_t
buffers = []


def buffer():
    buffers.append((ctypes.c_float * 16)())
    return buffers[-1]


def team(ranks):
    comms = (ctypes.c_void_p * ranks)()
    assert nccl.ncclCommInitAll(comms, ranks, None) == 0
    return [ctypes.c_void_p(comm) for comm in comms]


@contextmanager
def group():
    nccl.ncclGroupStart()
    yield
    assert nccl.ncclGroupEnd() == 0


def all_reduce(comm, count):
    return nccl.ncclAllReduce(buffer(), buffer(), size(count), FLOAT32, SUM, comm, None)


def sum_alone(*counts):
    [comm] = team(1)
    for count in counts:
        assert all_reduce(comm, count) == 0
    nccl.ncclCommDestroy(comm)


def one_call():
    sum_alone(1)


def each_kind():
    comms = team(2)
    with group():
        for rank, comm in enumerate(comms):
            all_reduce(comm, 3)
            nccl.ncclReduce(buffer(), buffer(), size(4), INT32, MAX, 1, comm, None)
            nccl.ncclAllGather(buffer(), buffer(), size(5), INT32, comm, None)
            for count in (6, 7):
                (nccl.ncclRecv if rank else nccl.ncclSend)(buffer(), size(count), INT32, 1 - rank, comm, None)
    for comm in comms:
        nccl.ncclCommDestroy(comm)
    sum_alone(8)


def wide_batch():
    [comm] = team(1)
    with group():
        for call in [nccl.ncclSend, nccl.ncclRecv] * 20:
            call(buffer(), size(1), INT32, 0, comm, None)


def hang():
    comms = team(2)
    with group():
        for comm in comms:
            all_reduce(comm, 1)
    all_reduce(comms[0], 2)


def mismatch():
    comms = team(2)
    nccl.ncclGroupStart()
    for rank, comm in enumerate(comms):
        all_reduce(comm, 1 + rank)
    assert nccl.ncclGroupEnd() != 0


def fork():
    [comm] = team(1)
    all_reduce(comm, 1)
    if os.fork() == 0:
        sum_alone(2)
        sys.exit()
    assert os.wait()[1] == 0
    all_reduce(comm, 3)


def orphan():
    """Leaves a child behind, until the input ends."""
    sum_alone(2)
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()


def many_calls():
    sum_alone(*[1] * 2000)


def file_size_limit():
    [comm] = team(1)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it, and most programs do not.
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    for _ in range(2000):
        assert all_reduce(comm, 1) == 0


def odd_host_name():
    socket.sethostname(b'a"b\\c\n\xff\xc3\xa9')
    sum_alone(1)


globals()[sys.argv[2]]()
