import concurrent.futures
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor

import weft

# A call on the CPU that has finished gives None. One on a GPU that has been launched gives the event behind it.
Outcome = concurrent.futures.Future[torch.cuda.Event | None]


def refuse_if_inherited(is_inherited: bool) -> None:
    """A team refuses by itself, but a child has no thread that would get as far as calling it."""
    if is_inherited:
        raise weft.InvalidUsage("a forked child cannot use its parent's process group")


class Source(Protocol):
    """What a work needs of the lane that it came from."""

    stream: torch.cuda.Stream | None
    abort_group: Callable[[], None]
    is_inherited: bool

    def in_turn(self, step: Callable[[], None]) -> None: ...

    def is_in_callback(self) -> bool: ...

    def check(self) -> None: ...

    def fault(self) -> weft.Error | None: ...


class Work(dist.Work):
    """A call that has finished, or that its caller's stream runs."""

    def __init__(self, results: list[Tensor]) -> None:
        super().__init__()
        self._results = results

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def exception(self) -> BaseException | None:
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        return self._results

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        future = self._new_future()
        future.set_result(self._results)
        return future

    def _new_future(self) -> torch.futures.Future[list[Tensor]]:
        return torch.futures.Future(devices=list({tensor.device for tensor in self._results if tensor.is_cuda}))


class LaterWork(Work):
    """A call that another thread makes, or that another stream runs."""

    def __init__(self, results: list[Tensor], outcome: Outcome, lane: Source) -> None:
        super().__init__(results)
        self._outcome = outcome
        self._lane = lane

    def wait(self, timeout: timedelta | None = None) -> bool:
        refuse_if_inherited(self._lane.is_inherited)
        if not self._outcome.done() and self._lane.is_in_callback():
            raise weft.InvalidUsage("a future's callback cannot wait for a call that was made after get_future()")
        seconds = timeout.total_seconds() if timeout else None
        try:
            self._await(seconds)
        except concurrent.futures.TimeoutError:
            self._lane.abort_group()
            raise weft.Timeout(f"the call did not finish within the {seconds} s given to wait()") from None
        except BaseException:
            self._lane.abort_group()  # Ctrl-C ends the call as well as this wait.
            raise
        event = self._outcome.result()
        if event is not None and self._lane.stream is not None:
            torch.cuda.current_stream(self._lane.stream.device).wait_event(event)
            self._lane.check()
        return True

    def _await(self, seconds: float | None) -> None:
        """Only a wait with a time limit keeps the host until the GPU is done, as with NCCL."""
        start = time.monotonic()
        self._outcome.exception(seconds)
        while seconds is not None and not self.is_completed():
            if time.monotonic() - start > seconds:
                raise concurrent.futures.TimeoutError
            time.sleep(1e-5)

    def is_completed(self) -> bool:
        if not self._outcome.done():
            return False
        event = None if self._outcome.exception() else self._outcome.result()
        if event is None or event.query():
            return True
        if self._lane.stream is None or not self._lane.fault():
            return False
        # The failed call holds its own stream. That of a caller who polls must not go on either.
        torch.cuda.current_stream(self._lane.stream.device).wait_event(event)
        return True

    def exception(self) -> BaseException | None:
        if not self._outcome.done():
            return None
        return self._outcome.exception() or (self._lane.fault() if self._lane.stream is not None else None)

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        future = self._new_future()

        def settle() -> None:
            if (error := self._outcome.exception()) is not None:
                future.set_exception(error)
            elif self._lane.stream is None:
                future.set_result(self._results)
            else:
                with torch.cuda.stream(self._lane.stream):
                    future.set_result(self._results)

        if self._outcome.done():
            settle()
        else:
            # Callbacks may make calls, as PowerSGD's do. Those then come here in the order of the program on all ranks.
            self._lane.in_turn(settle)
        # PyTorch's C++ would take an exception that Python has set for a result, but not one that a callback raises.
        return future.then(lambda settled: settled.value())
