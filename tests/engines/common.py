"""What the ranks of both engines share. A rank's arguments are the case, a folder and its number."""

import contextlib
import os
import sys
from unittest import mock

import torch

IS_ACTIVE = sys.argv[1] == "active"
FOLDER = sys.argv[2]
RANK = int(sys.argv[3])
STORE = f"file://{FOLDER}/store"
HIDDEN = 64


def rows(seed, *shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def teams():
    module = sys.modules.get("weft.engines._teams")
    return {} if module is None else module.teams


@contextlib.contextmanager
def expect_calls(*names):
    """The block makes exactly these calls of Weft, or none if the plug-in is not active."""
    spies = {name: mock.Mock(wraps=team) for name, team in teams().items()}
    with mock.patch.dict(teams(), spies):
        yield
    made = [call[0] for spy in spies.values() for call in spy.method_calls]
    assert made == (list(names) if IS_ACTIVE else []), made


def check_time_limit(group):
    """The library's own default is too short for an engine, and too long for a test to wait for."""
    form = sys.modules["weft.engines._teams"].form
    quiet = mock.patch("weft.engines._teams._say")
    with quiet, mock.patch.dict(teams()), mock.patch.dict(os.environ), mock.patch("weft.Team") as team:
        form("an engine", group)
        del os.environ["WEFT_TIMEOUT"]
        form("an engine", group)
    assert [call.kwargs["waits_for_late_ranks"] for call in team.call_args_list] == [False, True], team.call_args_list


def check_all_reduce(all_reduce):
    for dtype in (torch.float16, torch.bfloat16, torch.float32):
        for shape in ((5, HIDDEN), (3,), (0, HIDDEN), (2, 3, 7)):
            with expect_calls("all_reduce"):
                total = all_reduce(rows(RANK, *shape, dtype=dtype))
            assert torch.equal(total, rows(0, *shape, dtype=dtype) + rows(1, *shape, dtype=dtype))
    with expect_calls():
        assert all_reduce(torch.tensor([RANK + 1])).item() == 3
    if IS_ACTIVE:
        # Only one rank's tensor is transposed in memory.
        x = rows(RANK, 4, 6)
        with expect_calls("all_reduce"):
            total = all_reduce(x.T.contiguous().T if RANK else x)
        assert torch.equal(total, rows(0, 4, 6) + rows(1, 4, 6))
