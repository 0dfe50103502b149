"""Under a launcher of two ranks: forks a child that tries what it has inherited, and then exits as programs do."""

import os
import signal
import sys
import unittest

import numpy as np

import weft


def expect_a_child_to_be_refused(*calls):
    if os.fork() == 0:
        signal.alarm(30)
        for call in calls:
            unittest.TestCase().assertRaisesRegex(weft.InvalidUsage, "forked child", call)
        sys.exit()
    assert os.wait()[1] == 0


def team():
    with weft.Team.from_environment("cpu") as team:
        buffer = team.allocate(8)
        values = np.from_dlpack(buffer).view(np.int64)
        values[0] = 1
        expect_a_child_to_be_refused(lambda: team.all_reduce(values), team.abort, lambda: np.from_dlpack(buffer))
        team.all_reduce(values)
        assert values[0] == 2


def process_group():
    import torch
    import torch.distributed as dist

    import weft.torch  # noqa: F401

    dist.init_process_group("weft")
    values, peer = torch.ones(1), 1 - dist.get_rank()
    pending = dist.irecv(received := torch.zeros(1), peer)
    expect_a_child_to_be_refused(
        lambda: dist.all_reduce(values),
        lambda: dist.all_reduce(values, async_op=True),
        lambda: dist.isend(values, peer),
        pending.wait,
    )
    dist.all_reduce(values)
    dist.send(values, peer)
    pending.wait()
    assert received.item() == 2
    dist.destroy_process_group()


globals()[sys.argv[1]]()
print("passed")
