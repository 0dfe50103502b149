"""Weft's calls as operators of PyTorch, which `torch.compile` can trace. See docs/rms-norm.md."""

from typing import Any

import torch

import weft

__all__ = ["all_reduce_rms_norm", "key_of"]

_teams: list[weft.Team] = []


def key_of(team: weft.Team) -> int:
    """The number that stands for the team in a graph. The team then lasts until it is closed."""
    if team not in _teams:
        _teams.append(team)
    return _teams.index(team)


def _all_reduce_rms_norm(
    team: int,
    x: torch.Tensor,
    residual: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    weight_bias: float = 0.0,
    quantize: Any = None,
    quantized: torch.Tensor | None = None,
    scales: torch.Tensor | None = None,
) -> None:
    if not 0 <= team < len(_teams):
        raise weft.InvalidUsage(f"{team} is not the key of a team; key_of gives one")
    _teams[team].all_reduce_rms_norm(
        x,
        residual,
        weight.detach(),
        eps,
        weight_bias=weight_bias,
        quantize=quantize,
        quantized=quantized,
        scales=scales,
    )


# The tag keeps the compiler from giving it tensors in another layout.
_NAME = "weft::all_reduce_rms_norm"
torch.library.define(
    _NAME,
    "(int team, Tensor(a!) x, Tensor(b!) residual, Tensor weight, float eps, float weight_bias=0.0, str? quantize=None,"
    " Tensor(c!)? quantized=None, Tensor(d!)? scales=None) -> ()",
    tags=[torch.Tag.needs_exact_strides],
)
torch.library.impl(_NAME, ("cpu", "cuda"), _all_reduce_rms_norm)
torch.library.register_fake(_NAME, lambda *arguments, **keywords: None)

all_reduce_rms_norm = torch.ops.weft.all_reduce_rms_norm.default
