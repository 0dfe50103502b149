"""PyTorch's tensors and operations, as a team's."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp
from torch.distributed._functional_collectives import AsyncCollectiveTensor

import weft
from weft import _types

_Kind: TypeAlias = ReduceOp.RedOpType
_BITWISE: dict[_Kind, _types.ReduceOp] = {_Kind.BAND: "and", _Kind.BOR: "or", _Kind.BXOR: "xor"}
_NAMES: dict[_Kind, _types.ReduceOp] = {
    _Kind.SUM: "sum",
    _Kind.PRODUCT: "product",
    _Kind.MIN: "min",
    _Kind.MAX: "max",
    _Kind.AVG: "average",
    _Kind.PREMUL_SUM: "sum",
    **_BITWISE,
}
_ON_BOOLS: dict[_Kind, _types.ReduceOp] = {_Kind.SUM: "max", _Kind.MAX: "max", _Kind.PRODUCT: "min", _Kind.MIN: "min"}


def await_producers(tensors: list[Tensor]) -> None:
    """For the caller's thread and stream: PyTorch lets only the first who asks wait for a functional collective."""
    for tensor in tensors:
        if isinstance(tensor, AsyncCollectiveTensor):
            tensor.wait()


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself, if a team can borrow it."""
    if isinstance(tensor, AsyncCollectiveTensor):  # PyTorch's dispatcher does this only for backends in C++.
        tensor = tensor.wait()
    if tensor.layout != torch.strided:
        raise weft.InvalidUsage(f"Weft takes only strided tensors, and this one is {tensor.layout}")
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.contiguous().resolve_conj().resolve_neg()


def fill(tensor: Tensor, source: Tensor) -> None:
    """Does nothing if they are the same memory."""
    if source is not tensor and source.data_ptr() != tensor.data_ptr():
        # This mode alone may write to parameters and to inference tensors.
        with torch.inference_mode():
            tensor.copy_(source.view(tensor.shape))


def joined(tensors: list[Tensor]) -> Tensor:
    if len({tensor.dtype for tensor in tensors}) > 1:
        raise weft.InvalidUsage(f"the tensors of a list must have one type, not {[each.dtype for each in tensors]}")
    return torch.cat([dense(tensor).view(-1) for tensor in tensors])


def fill_each(tensors: list[Tensor], source: Tensor) -> None:
    for tensor, part in zip(tensors, source.view(-1).split([each.numel() for each in tensors]), strict=True):
        fill(tensor, part)


def reduce_with(call: Callable[..., None], source: Tensor, target: Tensor, op: ReduceOp, **options: Any) -> None:
    kind = op.op
    if kind in _BITWISE and source.dtype == target.dtype and source.dtype in (torch.bool, torch.int16, torch.uint16):
        names, source, target = _BITWISE, source.view(-1).view(torch.uint8), target.view(-1).view(torch.uint8)
    elif source.dtype == torch.bool and target.dtype == torch.bool:
        names, source, target = _ON_BOOLS, source.view(torch.uint8), target.view(torch.uint8)
    else:
        names = _NAMES
    if kind not in names:
        raise weft.InvalidUsage(f"Weft has no {kind.name} on {'bool' if names is _ON_BOOLS else source.dtype}")
    if source.is_complex() and kind in (_Kind.SUM, _Kind.AVG):
        source, target = torch.view_as_real(source), torch.view_as_real(target)
    if kind == _Kind.PREMUL_SUM:
        factor = op.__getstate__()[1]
        options["scalar"] = dense(factor).to(source) if isinstance(factor, Tensor) else source.new_full((1,), factor)
    call(source, target, op=names[kind], **options)
