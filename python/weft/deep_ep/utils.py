"""DeepEP's events. On the CPU a call is over when it returns, so there they do nothing."""

from typing import Any

import torch


class EventHandle:
    """Marks what the current stream has now."""

    def __init__(self) -> None:
        self._event = torch.cuda.current_stream().record_event() if torch.cuda.is_initialized() else None

    def current_stream_wait(self) -> None:
        if self._event is not None:
            torch.cuda.current_stream().wait_event(self._event)


class EventOverlap:
    """What a call returns. Its `event` is None unless the call was asynchronous."""

    def __init__(self, event: EventHandle | None = None, extra_tensors: Any = None) -> None:
        self.event = event
        self.extra_tensors = extra_tensors

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is not None:
            self.event.current_stream_wait()
        if release_handle:
            self.event = self.extra_tensors = None

    def __enter__(self) -> "EventOverlap":
        return self

    def __exit__(self, *exception: object) -> None:
        self.current_stream_wait()
