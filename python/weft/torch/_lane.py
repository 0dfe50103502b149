import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

import weft
from weft.torch._tensors import await_producers
from weft.torch._work import LaterWork, Outcome, Work, refuse_if_inherited

Job = Callable[[weft.Team], None]
_Step = Callable[[], torch.cuda.Event | None]

_gpu_lanes: "weakref.WeakSet[Lane]" = weakref.WeakSet()  # Of all groups.


class Lane:
    """A team on one device, and the calls that wait for their turn on it."""

    def __init__(self, device: torch.device, form: Callable[[], weft.Team], abort_group: Callable[[], None]) -> None:
        self.abort_group = abort_group
        self._form = form
        self._team: weft.Team | None = None
        self._failure: Exception | None = None
        self._is_aborted = self._is_closed = False
        self._has_raised = self.is_inherited = False
        self.stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None
        # Held by whoever calls the team or adds to the queue, but for the thread, whose calls the backlog counts.
        self._turn = threading.RLock()
        self._backlog: list[Outcome] = []
        self._queue: queue.SimpleQueue[tuple[_Step, Outcome] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._server: threading.Thread | None = None  # The same, also while it ends.
        if self.stream is not None:
            _gpu_lanes.add(self)

    def team(self) -> weft.Team:
        """Forms it, if that is still to be done."""
        if self._team is None:
            if self._failure is not None:
                raise self._failure
            try:
                self._team = self._form()
            except Exception as error:
                self._failure = error
                raise
            if self._is_aborted:
                self._team.abort()
        return self._team

    def run(self, job: Job, inputs: list[Tensor], results: list[Tensor], is_async: bool) -> Work:
        refuse_if_inherited(self.is_inherited)
        results = results or inputs  # A future waits only for the tensors that it gives.
        if self.is_in_callback():
            self._do(job)  # It has the turn, so its calls come before all that wait.
            return Work(results)
        with self._turn:
            # Forming waits for the peer, and an isend may not.
            is_free = self._team is not None and not self._backlog
            if is_free and not is_async:
                self._do(job)
                return Work(results)
            step = self._step_of(job, inputs + results)
            outcome = Outcome()
            if is_free and self.stream is not None:
                outcome.set_result(step())
            else:
                self._hand_over(step, outcome)
        work = LaterWork(results, outcome, self)
        if not is_async:
            work.wait()
        return work

    def in_turn(self, step: Callable[[], None]) -> None:
        """Runs it after the calls that have been made, and before all later ones."""
        with self._turn:
            self._hand_over(step, Outcome())

    def is_in_callback(self) -> bool:
        return threading.current_thread() is self._server

    def drain(self, lanes: Sequence["Lane"]) -> None:
        """Waits for its calls on the host, and raises their fault. One of any of `lanes` may hold the streams."""
        self.run(lambda _: None, [], [], is_async=False)
        if self.stream is not None:
            ends = self.stream.record_event(), torch.cuda.current_stream(self.stream.device).record_event()
            try:
                # `synchronize` would ignore Ctrl-C.
                while not all(end.query() for end in ends) and not any(lane.fault() for lane in lanes):
                    time.sleep(1e-5)
            except KeyboardInterrupt:
                self.abort_group()
                raise
        self.check()

    def check(self) -> None:
        """Raises the fault of its calls, if that is known by now. On a GPU they cannot do so themselves."""
        if self._team is None or self._is_closed:
            return
        try:
            self._team.check()
        except weft.Error:
            self._has_raised = True
            raise

    def fault(self) -> weft.Error | None:
        if self._team is None or self._is_closed:
            return None
        try:
            self._team.check()
        except weft.Error as error:
            return error
        return None

    def last_words(self) -> weft.Error | None:
        """Waits for its calls on a GPU, and gives a time-out or mismatch of theirs that nothing has raised."""
        if self.stream is None or self._team is None or self._is_aborted or self._is_closed or self._has_raised:
            return None
        with contextlib.suppress(weft.Error):
            self.run(lambda _: None, [], [], is_async=False)
        self._finish_kernels()
        # Any other fault means that a peer has failed, perhaps only after the last call.
        return fault if isinstance(fault := self.fault(), weft.Timeout | weft.InvalidUsage) else None

    def is_busy(self) -> bool:
        if self._is_closed:
            return False
        return bool(self._backlog) or (self._team is not None and not self.fault() and not self._team.idle())

    def abort(self) -> None:
        self._is_aborted = True
        if self._team is not None:
            with contextlib.suppress(weft.InvalidUsage):  # It is closed.
                self._team.abort()

    def fail(self, reason: str) -> None:
        """Ends its calls on all ranks, but does not let a stream go on."""
        if self._team is None:
            self._is_aborted = True
        elif not self._is_closed:
            self._team._fail(reason)

    def close(self) -> None:
        """Lets the calls that have been made finish."""
        with self._turn:
            thread, self._thread = self._thread, None
        if thread is not None:
            self._queue.put(None)
            if not self.is_in_callback():
                thread.join()
        self._finish_kernels()
        self._is_closed = True
        if self._team is not None:
            self._team.close()

    def _finish_kernels(self) -> None:
        """They may be queued behind a failed call of any group, which must then let its stream go on."""
        if self.stream is None or self._team is None or self._is_closed:
            return
        try:
            while not self._team.idle():
                for lane in list(_gpu_lanes):
                    if lane._team is not None and lane.fault():
                        lane._team._release_streams()
                time.sleep(1e-4)
        except KeyboardInterrupt:
            self.abort_group()
            raise

    def _do(self, job: Job) -> None:
        team = self.team()
        try:
            job(team)
        except BaseException:
            with contextlib.suppress(weft.Error):
                self.check()  # Notes whether this is the team's fault, or only a call that was rejected.
            # It may have failed before its call, as when memory runs out. A team counts the calls of a dropped batch,
            # which keeps this rank's next from pairing up with the others' present one.
            with team.batch():
                team.barrier()
                raise

    def _step_of(self, job: Job, tensors: list[Tensor]) -> _Step:
        await_producers(tensors)
        stream = self.stream
        if stream is None:
            return lambda: self._do(job)
        ready = torch.cuda.current_stream(stream.device).record_event()
        for tensor in tensors:
            tensor.record_stream(stream)

        def launch() -> torch.cuda.Event:
            with torch.cuda.stream(stream):
                stream.wait_event(ready)
                self._do(job)
                return stream.record_event()

        return launch

    def _hand_over(self, step: _Step, outcome: Outcome) -> None:
        self._backlog.append(outcome)
        self._queue.put((step, outcome))
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="weft-torch", daemon=True)
            self._thread.start()

    def _serve(self) -> None:
        self._server = threading.current_thread()
        if self.stream is not None:
            torch.cuda.set_device(self.stream.device)  # Or leaving a stream's block would make a context on GPU 0.
        while (entry := self._queue.get()) is not None:
            step, outcome = entry
            try:
                event = step()
            except Exception as error:
                self._backlog.remove(outcome)
                outcome.set_exception(error)
            else:
                self._backlog.remove(outcome)
                outcome.set_result(event)
            del entry, step, outcome  # They hold the tensors.
