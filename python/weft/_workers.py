"""Gives the forked workers of `multiprocessing` an orderly end.

They leave through `os._exit`, which runs no exit handler. Their last messages would be lost, and their peers would take
the exit for a crash.
"""

import multiprocessing.util
import os
from collections.abc import Callable
from typing import NoReturn

from weft import _core

before_leaving: list[Callable[[], None]] = []


def _wrap_exit() -> None:
    """The worker's function has ended, but its other threads may still be making calls."""
    exit_now = os._exit

    def leave(status: int) -> NoReturn:
        try:
            if status == 0:
                for step in before_leaving:
                    step()
                _core._leave()
        finally:
            exit_now(status)

    os._exit = leave


def _watch_worker(_: object = None) -> None:
    multiprocessing.util.Finalize(None, _wrap_exit, exitpriority=0)


multiprocessing.util.register_after_fork(_watch_worker, _watch_worker)
if multiprocessing.parent_process() is not None:
    _watch_worker()
