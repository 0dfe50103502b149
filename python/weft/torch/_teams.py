"""The teams of one process group, each of which forms when it is first needed."""

import os
import threading
import time
import weakref
from datetime import timedelta

import torch
import torch.distributed as dist

import weft
from weft import _core
from weft.torch._exit import open_groups
from weft.torch._lane import Lane
from weft.torch._work import refuse_if_inherited

_ID_KEY = "weft/id"
_TAKEN = b"taken"
_ANSWER_TAG = 2
_CPU = torch.device("cpu")
_SECONDS_FOR_LAST_RECEIVES = 5


def _meet(store: dist.Store, rank: int, size: int, seconds: float) -> weft.TcpBootstrap:
    bootstrap = weft.TcpBootstrap(rank, size)
    if rank == 0:
        place = _core._create_public_id()
        store.set(_ID_KEY, place)
    else:
        # The store's own wait ignores Ctrl-C.
        deadline, pause = time.monotonic() + seconds, 0.001
        while not store.check([_ID_KEY]) or (place := store.get(_ID_KEY)) == _TAKEN:
            if time.monotonic() > deadline:
                raise weft.Timeout(f"rank 0 did not come to the process group within {seconds} s")
            time.sleep(pause := min(2 * pause, 0.1))
    try:
        bootstrap.initialize(_core._read_public_id(place), seconds)
    finally:
        if rank == 0:
            store.set(_ID_KEY, _TAKEN)  # A later group may have this one's name.
    return bootstrap


class Teams:
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._seconds = timeout.total_seconds()
        follows_setting = timeout == dist.constants.default_pg_timeout and os.environ.get("WEFT_TIMEOUT", "").strip()
        self._limit = None if follows_setting else self._seconds
        self._bootstrap = _meet(store, rank, size, self._seconds)
        if self._limit is not None:
            self._bootstrap.set_timeout(self._limit)
        self._meetings: weakref.WeakSet[weft.TcpBootstrap] = weakref.WeakSet([self._bootstrap])
        self._lock = threading.RLock()
        self._gpu: torch.device | None = None
        self._lanes: dict[object, Lane] = {}
        self._gpu_lanes: tuple[Lane, ...] = ()
        self._is_closed = self._is_inherited = False
        self.for_collectives(_CPU)
        open_groups.add(self)

    def for_collectives(self, device: torch.device) -> Lane:
        if (lane := self._lanes.get(device)) is not None:
            return self._check_others(lane)
        refuse_if_inherited(self._is_inherited)
        with self._lock:
            self._admit(device)
            lane = Lane(device, lambda: self._form(self._bootstrap, device), self.abort)
            lane.team()
            return self._check_others(self._add(device, lane))

    def for_messages(self, device: torch.device, peer: int, sends: bool) -> Lane:
        """Each direction has its own, so that no message waits for one that the peer takes later."""
        refuse_if_inherited(self._is_inherited)
        with self._lock:
            if (device, peer, sends) not in self._lanes:
                self._admit(device)
                lane = Lane(device, lambda: self._form_pair(device, peer, sends), self.abort)
                self._add((device, peer, sends), lane)
            return self._check_others(self._lanes[device, peer, sends])

    def drain_gpu(self) -> None:
        if (lane := self._lanes.get(self._gpu)) is not None:
            lane.drain(self._gpu_lanes)

    def abort(self) -> None:
        self._abort(list(self._lanes.values()))

    def shut_down(self) -> None:
        """Closes it, and then raises a fault that would else go unnoticed."""
        faults = [lane.last_words() for lane in self._gpu_lanes]
        self.close()
        for fault in filter(None, faults):
            raise fault

    def close(self) -> None:
        self._is_closed = True
        for lane in list(self._lanes.values()):
            lane.close()
        open_groups.discard(self)

    def wind_down(self, seconds_since_end: float) -> bool:
        """Peers need this rank's sends and collectives. A receive may be one that nobody was ever to serve."""
        needs_time = False
        for key, lane in list(self._lanes.items()):
            if lane.is_busy():
                receives = isinstance(key, tuple) and not key[-1]
                needs_time |= seconds_since_end < (_SECONDS_FOR_LAST_RECEIVES if receives else self._seconds)
            else:
                lane.close()  # A peer that waits there for more learns that it will not come.
        return needs_time

    def leave(self) -> None:
        self._abort([lane for lane in self._lanes.values() if lane.is_busy()])
        self.close()

    def disown(self) -> None:
        self._is_inherited = True
        for lane in self._lanes.values():
            lane.is_inherited = True

    def _add(self, key: object, lane: Lane) -> Lane:
        if self._lanes.setdefault(key, lane) is lane and lane.stream is not None:
            self._gpu_lanes += (lane,)
        return self._lanes[key]

    def _check_others(self, chosen: Lane) -> Lane:
        """A GPU's fault comes after its call has returned, and that lane may never be used again."""
        try:
            for lane in self._gpu_lanes:
                if lane is not chosen:
                    lane.check()
        except weft.Error as error:
            self._abort([])
            for lane in list(self._lanes.values()):
                lane.fail(f"another call of the group has failed: {error}")  # The peers would wait for this call.
            raise
        return chosen

    def _abort(self, lanes: list[Lane]) -> None:
        for meeting in list(self._meetings):
            meeting.abort()
        for lane in lanes:
            lane.abort()

    def _admit(self, device: torch.device) -> None:
        if self._is_closed:
            raise weft.InvalidUsage("this process group has been destroyed")
        if device.type not in ("cpu", "cuda"):
            raise weft.InvalidUsage(f"Weft takes CPU and CUDA tensors, and this one is on {device}")
        if device.type == "cuda":
            self._gpu = self._gpu or device
            if device != self._gpu:
                raise weft.InvalidUsage(f"this rank of the group is on {self._gpu}, and the tensor is on {device}")

    def _form(self, bootstrap: weft.TcpBootstrap, device: torch.device) -> weft.Team:
        return weft.Team(bootstrap, device, timeout=self._limit, holds_stream_on_fault=True)

    def _form_pair(self, device: torch.device, peer: int, sends: bool) -> weft.Team:
        pair = weft.TcpBootstrap(0 if sends else 1, 2)
        self._meetings.add(pair)
        tag = int(device.type == "cuda")
        if sends:
            place = _core._create_public_id()  # The other kind would also meet at WEFT_COMM_ID.
            self._bootstrap.send(place, peer, tag)
            self._bootstrap.recv(peer, _ANSWER_TAG + tag)  # Unlike the meeting, this wait ends when the peer exits.
        else:
            place = self._bootstrap.recv(peer, tag)
            self._bootstrap.send(b"", peer, _ANSWER_TAG + tag)
        pair.initialize(place, self._seconds)
        return self._form(pair, device)
