"""Runs the tests that PyTorch ships for any backend, with the backend of argument 1.

Rank 0 prints "passed NAME" for each that passes on all ranks. PyTorch's own runner starts new processes for each test,
which would take half an hour, so here they only get a new default group.
"""

import faulthandler
import os
import sys
import traceback
import unittest
from datetime import timedelta
from pathlib import Path

import torch
import torch._dynamo  # So that forked.py imports it for all ranks.
import torch.distributed as dist

import weft.torch  # noqa: F401

backend, folder = sys.argv[1], Path(sys.argv[2])
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
os.environ.update(BACKEND=backend, TEMP_DIR=str(folder), CUDA_VISIBLE_DEVICES="")
store = dist.FileStore(str(folder / "store"), size)

from torch.testing._internal.common_distributed import DistTestCases  # noqa: E402

for feature in ("ddp", "subgroup", "plugin"):
    DistTestCases.backend_feature[feature].add("weft")

from torch.testing._internal.distributed import distributed_test  # noqa: E402


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def all_ranks_give(key, value):
    store.set(f"{key} {rank}", value)
    return all(store.get(f"{key} {other}").decode() == value for other in range(size))


def outcome_of(name):
    test = Suite(name)
    test.rank, test.file_name = rank, str(folder / name)
    (scratch := folder / f"{name}.d").joinpath("barrier").mkdir(parents=True, exist_ok=True)
    (scratch / "test_dir").mkdir(exist_ok=True)
    os.environ["TEMP_DIR"], distributed_test.Barrier.barrier_id = str(scratch), 0
    limit = timedelta(seconds=min(distributed_test.CUSTOM_PG_TIMEOUT.get(name, 20), 20))
    dist.init_process_group(backend, test.init_method, limit, size, rank)
    torch.manual_seed(0)
    try:
        getattr(test, name)()
        return "passed"
    except (unittest.SkipTest, SystemExit):
        return "skipped"
    except Exception:
        print(name, traceback.format_exc(), file=sys.stderr)
        return "failed"
    finally:
        all_ranks_give(f"{name} ended", "")
        if dist.is_initialized():
            dist.destroy_process_group()


for name in sys.argv[3:] or unittest.defaultTestLoader.getTestCaseNames(Suite):
    method = getattr(Suite, name)
    if hasattr(method, "_skipped_reason") or getattr(method, "__unittest_skip__", False):
        outcome = "skipped"
    else:
        faulthandler.dump_traceback_later(100, exit=True)
        outcome = outcome_of(name)
        outcome = outcome if all_ranks_give(name, outcome) else "failed"
    if rank == 0:
        print(outcome, name, flush=True)
