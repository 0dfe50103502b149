from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import weft
from weft.torch import _jobs
from weft.torch._lane import Job
from weft.torch._teams import Teams
from weft.torch._work import Work

Tensors = list[Tensor]


def _only(tensors: Tensors | Tensor) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise weft.InvalidUsage(f"a call takes one tensor from each process, not {len(tensors)}")
    return tensors[0]


def _op(opts: Any) -> dist.ReduceOp:
    op = getattr(opts, "reduceOp", dist.ReduceOp.SUM if opts is None else opts)
    return op if type(op) is dist.ReduceOp else dist.ReduceOp(op)


def _root(opts: Any) -> int:
    return int(getattr(opts, "rootRank", opts or 0))


def _each(job: Callable[..., None], lists: list[Tensors], *rest: Any) -> Job:
    def run(team: weft.Team) -> None:
        for tensors in zip(*lists, strict=True):
            job(team, *tensors, *rest)

    return run


class _Backend(torch._C._distributed_c10d.Backend):
    """PyTorch asks a group's default backend what it supports. This one refuses all calls, which `Group` takes."""

    def getBackendName(self) -> str:
        return "weft"


class Group(dist.ProcessGroup):
    """A process group under the names that PyTorch calls, from Python and from C++."""

    # PyTorch asks these of what `_get_backend` gives.
    supports_splitting = False
    supports_coalescing = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._teams = Teams(store, rank, size, timeout)
        self._name = self._description = ""
        try:
            self._backend = _Backend(rank, size)
        except TypeError:
            return  # Versions that let Python make no backend need none.
        self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, self._backend)
        self._set_default_backend(self.BackendType.CUSTOM)

    def _start(self, job: Job, inputs: Tensors, results: Tensors, opts: Any) -> Work:
        lane = self._teams.for_collectives((inputs or results)[0].device)
        return lane.run(job, inputs, results, getattr(opts, "asyncOp", True))

    def allreduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensor, op = _only(tensors), _op(opts)
        return self._start(lambda team: _jobs.all_reduce(team, tensor, op), [], [tensor], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(_each(_jobs.all_reduce, [tensors], _op(opts)), [], tensors, opts)

    def reduce(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensor, op, root = _only(tensors), _op(None if isinstance(opts, int) else opts), _root(opts)
        return self._start(lambda team: _jobs.reduce(team, tensor, op, root), [], [tensor], opts)

    def broadcast(self, tensors: Tensors | Tensor, opts: Any = None) -> Work:
        tensor, root = _only(tensors), _root(opts)
        return self._start(lambda team: _jobs.broadcast(team, tensor, root), [], [tensor], opts)

    def allgather(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        parts, tensor = list(outputs[0]), _only(tensors)
        return self._start(lambda team: _jobs.all_gather_list(team, parts, tensor), [tensor], parts, opts)

    def allgather_coalesced(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        by_tensor: list[Any] = [list(parts) for parts in zip(*outputs, strict=True)]
        return self._start(_each(_jobs.all_gather_list, [by_tensor, tensors]), tensors, sum(outputs, []), opts)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(_each(_jobs.all_gather, [outputs, tensors]), tensors, outputs, opts)

    def reduce_scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        output, parts, op = _only(outputs), list(tensors[0]), _op(opts)
        return self._start(lambda team: _jobs.reduce_scatter_list(team, output, parts, op), parts, [output], opts)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, tensors: Tensors, opts: Any = None) -> Work:
        return self._start(_each(_jobs.reduce_scatter, [outputs, tensors], _op(opts)), tensors, outputs, opts)

    def gather(self, outputs: list[Tensors], tensors: Tensors, opts: Any = None) -> Work:
        parts, tensor, root = sum(outputs, []), _only(tensors), _root(opts)
        return self._start(lambda team: _jobs.gather(team, parts, tensor, root), [tensor], parts, opts)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any = None) -> Work:
        root = _root(opts)
        return self._start(lambda team: _jobs.gather_single(team, output, tensor, root), [tensor], [output], opts)

    def scatter(self, outputs: Tensors, tensors: list[Tensors], opts: Any = None) -> Work:
        output, parts, root = _only(outputs), sum(tensors, []), _root(opts)
        return self._start(lambda team: _jobs.scatter(team, output, parts, root), parts, [output], opts)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int], opts: Any = None
    ) -> Work:
        rows = list(output_rows), list(input_rows)
        return self._start(lambda team: _jobs.all_to_all(team, output, tensor, *rows), [tensor], [output], opts)

    def alltoall(self, outputs: Tensors, tensors: Tensors, opts: Any = None) -> Work:
        outputs, tensors = list(outputs), list(tensors)
        return self._start(lambda team: _jobs.all_to_all_list(team, outputs, tensors), tensors, outputs, opts)

    def barrier(self, opts: Any = None) -> Work:
        self._teams.drain_gpu()
        lane = self._teams.for_collectives(torch.device("cpu"))
        return lane.run(lambda team: team.barrier(), [], [], getattr(opts, "asyncOp", True))

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        tensor = _only(tensors)
        lane = self._teams.for_messages(tensor.device, peer, sends=True)
        return lane.run(lambda team: _jobs.send(team, tensor, tag), [tensor], [], is_async=True)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        tensor = _only(tensors)
        lane = self._teams.for_messages(tensor.device, peer, sends=False)
        return lane.run(lambda team: _jobs.recv(team, tensor, tag), [], [tensor], is_async=True)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        raise weft.InvalidUsage("Weft cannot receive from any rank; give recv a src")

    # The names before PyTorch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def abort(self) -> None:
        self._teams.abort()
        self._teams.close()

    def shutdown(self) -> None:
        self._teams.shut_down()

    # The base class leaves these to backends in C++, which do none of this group's work.

    def getBackendName(self) -> str:
        return "weft"

    _get_backend_name = getBackendName

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(kind) for kind in (("cpu", "cuda") if torch.cuda.is_available() else ("cpu",))]

    def _get_backend(self, device: torch.device) -> "Group":
        return self

    def _start_coalescing(self, device: torch.device) -> None:
        raise weft.InvalidUsage("Weft starts each call at once; use _coalescing_manager without a device")
