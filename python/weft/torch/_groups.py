"""Forms, shrinks and ends process groups."""

import atexit
import dataclasses
import functools
import sys
import time
from typing import Any

import torch
import torch.distributed as dist

import weft
from weft import _core
from weft._workers import before_leaving
from weft.torch._build import load

_ID_KEY = "weft/id"
_TAKEN = b"taken"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """For `pg_options`. Groups that are split or shrunk from a group have its options."""

    holds_stream_on_fault: bool = True
    """If false, a failed call on a GPU lets its stream go on with an output of NaN. `shrink_group` needs that."""


_module = functools.cache(load)


@atexit.register
def _leave_all() -> None:
    """Registered on import, so that it runs after the program's own handlers."""
    if _module.cache_info().currsize > 0:
        _module().leave_all(not hasattr(sys, "last_value"))  # That is an uncaught exception.


before_leaving.append(_leave_all)


def _await_id(store: dist.Store, seconds: float, first_rank: int) -> bytes:
    # The store's own wait ignores Ctrl-C.
    deadline, pause = time.monotonic() + seconds, 0.001
    while not store.check([_ID_KEY]) or (place := store.get(_ID_KEY)) == _TAKEN:
        if time.monotonic() > deadline:
            raise weft.Timeout(f"rank {first_rank} did not come to the process group within {seconds} s")
        time.sleep(pause := min(2 * pause, 0.1))
    return _core._read_public_id(place)


def create_backend(group: Any, options: object) -> Any:
    """Options that are meant for another backend are ignored."""
    module = _module()
    rank, size = group.group_rank, group.group_size
    job_ranks = list(group.global_ranks_in_group or range(size))
    description = getattr(group, "group_desc", "undefined")  # Older versions give it only later.
    name = description if description != "undefined" else group.group_id
    holds = (options if isinstance(options, Options) else Options()).holds_stream_on_fault

    if rank == 0:
        group.store.set(_ID_KEY, place := _core._create_public_id())
    else:
        place = _await_id(group.store, group.timeout.total_seconds(), job_ranks[0])
    try:
        # Only the default group gives the process its number, since shrinking that one renumbers the others.
        job_rank = None if group.global_ranks_in_group and _is_weft(dist.group.WORLD) else job_ranks[rank]
        return module.form_backend(place, rank, job_ranks, job_rank, name, group.timeout, holds)
    finally:
        if rank == 0:
            group.store.set(_ID_KEY, _TAKEN)  # A later group may have this one's name.


def _backend_of(group: dist.ProcessGroup) -> Any:
    """None unless Weft serves one of its devices."""
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # Under TORCH_DISTRIBUTED_DEBUG.
        if isinstance(backend, _module().Backend):
            return backend
    return None


def _is_weft(group: dist.ProcessGroup | None) -> bool:
    return group is not None and _backend_of(group) is not None


def shrink_group(group: dist.ProcessGroup | None = None) -> dist.ProcessGroup:
    """After a fault, on every rank that is left: agrees on which ranks were lost, and goes on without them.

    It destroys the group and returns the new one, as `torch.distributed.shrink_group` does.
    """
    old = group or dist.group.WORLD
    backend = _backend_of(old) if old is not None else None
    if backend is None:
        raise weft.InvalidUsage("shrink_group needs a process group of Weft's")
    lost = backend.agree_on_lost_ranks()
    if not lost:
        raise weft.InvalidUsage("no rank was lost, and PyTorch can only shrink a group by some; make a new one")
    return dist.shrink_group(lost, group, dist.distributed_c10d.SHRINK_ABORT)


def correct_shrunk_groups() -> None:
    """PyTorch registers a shrunk backend for one device, and as gloo or NCCL. DDP then casts it to that, and crashes."""
    create = dist.distributed_c10d._create_shrunk_process_group

    @functools.wraps(create)
    def create_and_correct(backend: Any, ranks: list[int], metadata: dict[str, Any], *rest: Any) -> Any:
        group = create(backend, ranks, metadata, *rest)
        if backend.name() == "weft":
            for device, name in dist.BackendConfig(metadata["backend_config"]).get_device_backend_map().items():
                if name == "weft":
                    group._register_backend(torch.device(device), group.BackendType.CUSTOM, backend)
            group._set_default_backend(group.BackendType.CUSTOM)
        return group

    dist.distributed_c10d._create_shrunk_process_group = create_and_correct
