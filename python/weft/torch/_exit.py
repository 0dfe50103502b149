"""What becomes of open groups when the program ends or forks."""

import atexit
import os
import sys
import time
from typing import Protocol

from weft._workers import before_leaving


class Leaver(Protocol):
    def wind_down(self, seconds_since_end: float) -> bool:
        """Closes what is idle, and says whether open calls should get more time."""

    def leave(self) -> None:
        """Aborts the calls that are still open, and closes the rest."""

    def disown(self) -> None:
        """In a forked child: refuses all later use."""


open_groups: set[Leaver] = set()


@atexit.register
def _leave_all() -> None:
    """All groups wind down together, since a peer may wait in one before it takes this rank's message in another."""
    groups, start = list(open_groups), time.monotonic()
    has_failed = hasattr(sys, "last_value")
    try:
        while not has_failed and sum(group.wind_down(time.monotonic() - start) for group in groups):
            time.sleep(0.001)
    finally:
        for group in groups:
            group.leave()


def _disown_all() -> None:
    while open_groups:
        open_groups.pop().disown()


before_leaving.append(_leave_all)
os.register_at_fork(after_in_child=_disown_all)
