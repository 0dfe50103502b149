"""A team for each tensor-parallel group of an engine, and the operators that call it.

An operator takes the engine's name for the group, which is the same in every run, so compiled graphs can be cached.
Whether Weft takes a call depends only on types and shapes, which all ranks share, and never on strides.
"""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import weft
from weft.engines import _say

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)

teams: dict[str, weft.Team] = {}


def form(engine: str, group: Any) -> bool:
    """Collective. `group` is either engine's GroupCoordinator, just made, so no graph is being captured yet."""
    name = group.unique_name
    if group.device.type not in ("cpu", "cuda"):
        _say(f"the plug-in stands aside in {engine}'s group {name}, because that is on {group.device}")
        return False
    is_first = group.rank_in_group == 0
    ids: list[Any] = [None] * group.world_size
    dist.all_gather_object(ids, weft.create_unique_id() if is_first else None, group.cpu_group)
    bootstrap = weft.TcpBootstrap(group.rank_in_group, group.world_size)
    bootstrap.initialize(ids[0])
    # The engines' own all-reduces have no limit, and one rank may compile kernels for 20 minutes while the others wait.
    waits = not os.environ.get("WEFT_TIMEOUT", "").strip()
    # The replay of a graph cannot raise. Without the hold, the engine would sample from the output of a failed call.
    teams[name] = weft.Team(bootstrap, group.device, holds_stream_on_fault=True, waits_for_late_ranks=waits, name=name)
    if is_first:
        _say(f"the plug-in is active in {engine}'s group {name}, with {group.world_size} ranks on {group.device.type}")
    return True


def close(group: Any) -> None:
    if (team := teams.pop(group.unique_name, None)) is not None:
        team.close()


def can_sum(group: Any, x: torch.Tensor) -> bool:
    return group.unique_name in teams and x.dtype in _FLOATS and x.device.type == group.device.type


def can_normalize(x: torch.Tensor, residual: torch.Tensor | None, weight: torch.Tensor) -> bool:
    return (
        x.dtype in _FLOATS
        and x.dim() > 0
        and weight.dtype == x.dtype
        and weight.shape == x.shape[-1:]
        and (residual is None or (residual.dtype == x.dtype and residual.shape == x.shape))
    )


def all_reduce(x: torch.Tensor, out: torch.Tensor, group: str) -> None:
    """`out` may be `x`."""
    if out.is_contiguous():
        teams[group].all_reduce(x.detach().contiguous(), out.detach())
    else:
        dense = x.detach().clone(memory_format=torch.contiguous_format)
        teams[group].all_reduce(dense)
        out.copy_(dense)


def _outputs_for(x: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape)


def sum_and_normalize(
    x: torch.Tensor, residual: torch.Tensor | None, weight: torch.Tensor, eps: float, weight_bias: float, group: str
) -> tuple[torch.Tensor, torch.Tensor]:
    norm, new_residual = _outputs_for(x)
    teams[group].all_reduce_rms_norm(
        x.detach().contiguous(),
        None if residual is None else residual.detach().contiguous(),
        weight.detach().contiguous(),
        eps,
        out=norm,
        residual_out=new_residual,
        weight_bias=weight_bias,
    )
    return norm, new_residual


_library = torch.library.Library("weft_engines", "DEF")

_library.define("all_reduce_(Tensor(a!) x, str group) -> ()")
_library.impl("all_reduce_", lambda x, group: all_reduce(x, x, group), "CompositeExplicitAutograd")
torch.library.register_fake("weft_engines::all_reduce_", lambda x, group: None, lib=_library)
all_reduce_in_place = torch.ops.weft_engines.all_reduce_.default


def define_fused_norm(name: str, function: Callable[..., tuple[torch.Tensor, torch.Tensor]]) -> Any:
    """Unlike the operator of weft.torch.ops, it leaves its inputs alone. An engine may read the old residual again."""
    _library.define(
        f"{name}(Tensor x, Tensor? residual, Tensor weight, float eps, float weight_bias, str group)"
        " -> (Tensor, Tensor)"
    )
    _library.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"weft_engines::{name}", _outputs_for, lib=_library)
    return getattr(torch.ops.weft_engines, name).default
