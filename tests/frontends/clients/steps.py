"""Runs a client's steps on one rank of `weft run`. Argument 1 is an empty folder, through which the ranks talk."""

import contextlib
import faulthandler
import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

RANK = int(os.environ["WEFT_RANK"])
SIZE = int(os.environ["WEFT_NRANKS"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
FOLDER = Path(sys.argv[1])
SECONDS_FOR_A_STEP = 45

_steps: list[Callable[[], None]] = []


def step(function: Callable[[], None]) -> Callable[[], None]:
    _steps.append(function)
    return function


def exchange(topic: str, value: Any) -> list[Any]:
    """Every rank's value, without NCCL."""
    draft = FOLDER / f"draft.{RANK}"
    draft.write_bytes(pickle.dumps(value))
    files = [FOLDER / f"{topic}.{rank}" for rank in range(SIZE)]
    draft.rename(files[RANK])
    while not all(file.exists() for file in files):
        time.sleep(0.002)
    return [pickle.loads(file.read_bytes()) for file in files]


def expect_weft() -> None:
    """Weft has threads only once it has been asked for an id or a communicator."""
    names = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # It may have ended.
            names.append(Path(f"/proc/self/task/{thread}/comm").read_text().strip())
    assert any(name.startswith("weft") for name in names), f"Weft is not in use: the threads are {names}"


def _say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"rank {RANK}: {line}\n".encode())  # One write, so that ranks' lines do not mix.


def _passes(function: Callable[[], None], finish: Callable[[], None]) -> bool:
    started = time.monotonic()
    try:
        function()
        finish()
    except Exception:
        _say(f"{function.__name__} FAILED\n{traceback.format_exc(limit=-4)}")
        return False
    _say(f"{function.__name__} passed in {time.monotonic() - started:.2f} s")
    return True


def run_steps(finish: Callable[[], None] = lambda: None, recover: Callable[[], None] = lambda: None) -> None:
    """`finish` ends each step. After one that failed on any rank, all call `recover`: a fault ends a communicator."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_FOR_A_STEP, exit=True)
    exchange("imported", None)
    failures = 0
    for function in _steps:
        faulthandler.dump_traceback_later(SECONDS_FOR_A_STEP, exit=True)
        if not all(exchange(function.__name__, _passes(function, finish))):
            failures += 1
            _passes(recover, finish)
    sys.exit(1 if failures else 0)
