"""Forms, shrinks and ends process groups."""

import atexit
import dataclasses
import functools
import sys
import time
from typing import Any

import torch
import torch.distributed as dist

from weft import _core
from weft._workers import before_leaving
from weft.torch._build import load
from weft.torch._errors import InvalidUsage, Timeout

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


def _await_id(store: dist.Store, seconds: float, job_ranks: list[int], world: Any) -> bytes:
    # The store's own wait ignores Ctrl-C.
    deadline, pause = time.monotonic() + seconds, 0.001
    while not store.check([_ID_KEY]) or (place := store.get(_ID_KEY)) == _TAKEN:
        if world is not None:
            world.check_ranks(job_ranks)
        if time.monotonic() > deadline:
            raise Timeout(f"rank {job_ranks[0]} did not come to the process group within {seconds} s")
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
    world = _backend_of(dist.group.WORLD) if group.global_ranks_in_group else None
    if group.timeout.total_seconds() <= 0:
        raise InvalidUsage(f"a time limit must be positive, not {group.timeout}")

    if rank == 0:
        group.store.set(_ID_KEY, place := _core._create_public_id())
    else:
        place = _await_id(group.store, group.timeout.total_seconds(), job_ranks, world)
    try:
        return module.form_backend(place, rank, job_ranks, world, name, group.timeout, holds)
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


def shrink_group(group: dist.ProcessGroup | None = None) -> dist.ProcessGroup:
    """After a fault, on every rank that is left: agrees on which ranks were lost, and goes on without them.

    It destroys the group and returns the new one, as `torch.distributed.shrink_group` does.
    """
    old = group or dist.group.WORLD
    backend = _backend_of(old) if isinstance(old, dist.ProcessGroup) else None
    if backend is None:
        raise InvalidUsage("shrink_group needs a process group of Weft's")
    if old is dist.group.WORLD:
        # PyTorch is about to destroy them, and a rank that waits in one for this rank would come too late.
        for other in dist.distributed_c10d._world.pg_map:
            if other is not old and (others_backend := _backend_of(other)) is not None:
                others_backend.abort()
    lost = backend.agree_on_lost_ranks()
    if not lost:
        raise InvalidUsage("no rank was lost, and PyTorch can only shrink a group by some; make a new one")
    return dist.shrink_group(lost, group, dist.distributed_c10d.SHRINK_ABORT)


def correct_shrunk_groups() -> None:
    """Mends what PyTorch does with a backend that has shrunk, for Weft's alone.

    It takes the excluded ranks of the group for those of the job, so that `src=` would name the wrong rank. And it
    registers the backend for one device, as gloo or NCCL, to which DDP then casts it.
    """
    c10d = dist.distributed_c10d
    finalize = c10d._finalize_shrunk_group

    @functools.wraps(finalize)
    def finalize_correctly(old: dict[str, Any], excluded: set[int], backend: Any, *rest: Any) -> Any:
        if backend.name() != "weft":
            return finalize(old, excluded, backend, *rest)
        members = dist.get_process_group_ranks(old["process_group"])
        names = dist.BackendConfig(dist.get_backend_config(old["process_group"])).get_device_backend_map()
        count = c10d._world.group_count
        group = finalize(old, {members[rank] for rank in excluded}, backend, *rest)
        if old["is_default_group"]:
            c10d._world.pg_group_ranks[group] = {rank: rank for rank in range(group.size())}
        else:
            c10d._world.group_count = count  # Later groups are named by it, also on the ranks outside this one.
        for device in (device for device, name in names.items() if name == "weft"):
            group._register_backend(torch.device(device), group.BackendType.CUSTOM, backend)
        group._set_default_backend(group.BackendType.CUSTOM)
        return group

    c10d._finalize_shrunk_group = finalize_correctly
