"""What both generations of buffer share: their teams, their stream, and Weft's buffers, which grow with the calls."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ParamSpec, TypeAlias, TypeVar

import torch
import torch.distributed as dist

import weft
from weft import _core
from weft._sizes import round_up
from weft.deep_ep.utils import EventHandle, EventOverlap
from weft.experts import Combined, Dispatched, ExpertBuffer, Handle

Rows: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
Bias: TypeAlias = torch.Tensor | tuple[torch.Tensor | None, torch.Tensor | None] | None
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

USUAL_CHOICES = 8  # For the size hints that are not told.


def collective(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes any error of a method a fault, since the other ranks would pair their call with this one's next."""

    @functools.wraps(method)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            buffer: Any = arguments[0]
            buffer._ranks.fail(f"{method.__name__}: {error}")
            raise

    return call


def refuse_used(**arguments: object) -> None:
    """For the arguments of features that Weft does not have, unless they turn those off."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise weft.InvalidUsage(f"Weft's deep_ep does not offer {name}")


def split_rows(x: Rows) -> tuple[torch.Tensor, torch.Tensor | None]:
    rows, scales = x if isinstance(x, tuple | list) else (x, None)
    if not isinstance(rows, torch.Tensor) or rows.dim() != 2:
        raise weft.InvalidUsage("x must be a tensor of [tokens, hidden], or a pair of that and its scales")
    return rows, scales


def join_rows(received: Dispatched) -> Rows:
    return received.rows if received.scales is None else (received.rows, received.scales)


def row_bytes_of(rows: torch.Tensor, scales: torch.Tensor | None) -> int:
    """With room for the answer, which has 16 bits an element where the row has 8."""
    sent = rows.shape[-1] * rows.element_size() + (0 if scales is None else 4 * scales.shape[-1])
    return int(max(sent, 2 * rows.shape[-1]))


def bytes_of_buffer(ranks: int, tokens: int, row_bytes: int, choices: int, open_calls: int = 1) -> int:
    """About what Weft takes on one host, for the size hints. No buffer depends on them."""
    return round_up(open_calls * tokens * (ranks + choices) * (row_bytes + 256), 2 << 20)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


def _tensors_in(values: Iterable[object]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors_in(value)
        elif isinstance(value, Dispatched | Combined | Handle):
            yield from _tensors_in(vars(value).values())


class Ranks:
    """Making one is collective. `timeout` holds unless WEFT_TIMEOUT is set."""

    def __init__(self, group: Any, timeout: float | None) -> None:
        self.rank: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)
        ids: list[Any] = [None] * self.size
        dist.all_gather_object(ids, weft.create_unique_id() if self.rank == 0 else None, group)
        self._timeout = None if os.environ.get("WEFT_TIMEOUT") else timeout
        self._bootstrap: weft.TcpBootstrap | None = weft.TcpBootstrap(self.rank, self.size)
        self._bootstrap.initialize(ids[0])
        self._teams: dict[torch.device, weft.Team] = {}
        self._buffers: dict[tuple[torch.device, bool], ExpertBuffer] = {}
        self._captured: set[ExpertBuffer] = set()
        self._stream: torch.cuda.Stream | None = None
        self.hosts = self.team(torch.device("cpu"))
        # Forming a team is collective and `get_dispatch_layout` is not, so the GPUs' team forms now.
        uses_gpu = torch.cuda.is_initialized()
        if self.most(int(not uses_gpu)) == [0]:
            self.team(torch.device("cuda", torch.cuda.current_device()))

    def close(self) -> None:
        self._bootstrap = None
        self._buffers.clear()
        self._captured.clear()
        while self._teams:
            self._teams.popitem()[1].close()

    def fail(self, reason: str) -> None:
        """Does nothing to a team that has a fault already."""
        for team in self._teams.values():
            _core._fail(team, f"refused a call of {reason}")
        for buffer in self._buffers.values():
            with contextlib.suppress(weft.Error):
                buffer.refuse(reason)  # One with masks has faults of its own.

    def team(self, device: torch.device) -> weft.Team:
        """The first call for a device is collective."""
        if self._bootstrap is None:
            raise weft.InvalidUsage("the buffer has been destroyed")
        if device not in self._teams:
            self._teams[device] = weft.Team(self._bootstrap, device, timeout=self._timeout, name="deep_ep")
        return self._teams[device]

    def barrier(self) -> None:
        for device, team in self._teams.items():
            if device.type == "cuda":
                team.barrier(stream=torch.cuda.current_stream(device))
        if len(self._teams) == 1:
            self.hosts.barrier()

    def most(self, *values: int) -> list[int]:
        """Collective among the hosts. The largest of each value."""
        largest = torch.tensor(values, device="cpu")
        self.team(torch.device("cpu")).all_reduce(largest, op="max")
        return [int(value) for value in largest]

    def buffer(
        self, device: torch.device, *, low_latency: bool = False, masks: bool = False, **limits: int
    ) -> ExpertBuffer:
        """One with at least these limits. If it has to grow, that is collective."""
        team = self.team(device)
        buffer = self._buffers.get((device, low_latency))
        if buffer is None or any(getattr(buffer, name) < value for name, value in limits.items()):
            limits = {name: max(value, getattr(buffer, name, 1)) for name, value in limits.items()}
            # The graph would keep the old masks.
            if _is_capturing(device) or (masks and buffer in self._captured):
                raise weft.InvalidUsage(f"a buffer for {limits} is needed, so make such a call before capturing one")
            kept = None if buffer is None or buffer.masks is None else buffer.masks.clone()
            if buffer is not None:
                buffer.agree_to_grow(**limits)
                del buffer, self._buffers[device, low_latency]  # Its memory serves the next one.
            buffer = ExpertBuffer(team, **limits, open_calls=2 if low_latency else 1, in_place=False, masks=masks)
            if kept is not None and buffer.masks is not None:
                buffer.masks.copy_(kept)
            self._buffers[device, low_latency] = buffer
        if _is_capturing(device):
            self._captured.add(buffer)  # The graph may be replayed after a larger one has taken its place.
        return buffer

    def has_buffer(self, device: torch.device) -> bool:
        return (device, False) in self._buffers

    def stream(self) -> torch.cuda.Stream | None:
        if self._stream is None and torch.cuda.is_available():
            self._stream = torch.cuda.Stream(priority=-1)
        return self._stream

    def run(
        self,
        call: Callable[[], Result],
        inputs: tuple[Any, ...],
        is_async: bool,
        after: EventOverlap | EventHandle | None = None,
        also_after: EventHandle | None = None,
    ) -> tuple[Result, EventOverlap]:
        """An asynchronous call runs in the buffer's stream, and any other in the current one."""

        def wait_and_call() -> Result:
            for event in (after, also_after):
                if event is not None:
                    event.current_stream_wait()
            return call()

        if not is_async or not next(_tensors_in(inputs)).is_cuda:
            return wait_and_call(), EventOverlap(EventHandle() if is_async else None)
        current = torch.cuda.current_stream()
        own: Any = self.stream()
        # In a capture, `record_stream` would keep every layer's tensors to the end. So there the call waits for all
        # that may still use memory of its stream, and its event keeps the inputs.
        is_capturing = _is_capturing(current.device)
        if is_capturing or after is None or (isinstance(after, EventOverlap) and after.event is None):
            own.wait_stream(current)
        with torch.cuda.stream(own):
            result = wait_and_call()
            event = EventHandle()
        # Otherwise PyTorch could give a tensor's memory to another while the other stream still uses it.
        tensors = tuple(_tensors_in((*inputs, result)))
        for tensor in () if is_capturing else tensors:
            tensor.record_stream(own)
            tensor.record_stream(current)
        return result, EventOverlap(event, tensors)

    def combine(
        self,
        x: torch.Tensor,
        handle: Handle,
        weights: torch.Tensor | None,
        bias: Bias,
        is_async: bool,
        *after: Any,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """That of the normal mode and of version 2."""
        biases = [each for each in (bias if isinstance(bias, tuple | list) else [bias]) if each is not None]
        buffer = self.buffer(x.device, tokens=1, row_bytes=row_bytes_of(x, None), choices=1, experts=1)
        combined, event = self.run(
            lambda: buffer.combine(x, handle, weights, biases=biases), (x, handle, weights, biases), is_async, *after
        )
        return combined.rows, combined.weights, event
