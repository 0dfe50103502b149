"""What each of PyTorch's collectives asks of a team. A job may run later, on another thread or stream."""

import contextlib
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import weft
from weft.torch._tensors import dense, fill, fill_each, joined, reduce_with


def _ranges(counts: list[int]) -> list[tuple[int, int]]:
    return list(zip(itertools.accumulate([0, *counts]), counts, strict=False))


def _counts(team: weft.Team, tensors: list[Tensor]) -> list[int]:
    if len(tensors) != team.size:
        raise weft.InvalidUsage(f"the list has {len(tensors)} tensors, but the group has {team.size} ranks")
    return [tensor.numel() for tensor in tensors]


def _even_counts(team: weft.Team, tensors: list[Tensor]) -> list[int]:
    counts = _counts(team, tensors)
    if len(set(counts)) > 1:
        raise weft.InvalidUsage(f"the tensors of the list must have one size, not {counts}")
    return counts


def _counts_of_rows(team: weft.Team, tensor: Tensor, rows: list[int]) -> list[int]:
    rows = rows or [len(tensor) // team.size] * team.size
    if len(rows) != team.size or sum(rows) != len(tensor) or min(rows) < 0:
        raise weft.InvalidUsage(f"{len(tensor)} rows cannot be split as {rows} among {team.size} ranks")
    return [count * math.prod(tensor.shape[1:]) for count in rows]


def all_reduce(team: weft.Team, tensor: Tensor, op: ReduceOp) -> None:
    data = dense(tensor)
    reduce_with(team.all_reduce, data, data, op)
    fill(tensor, data)


def reduce(team: weft.Team, tensor: Tensor, op: ReduceOp, root: int) -> None:
    data = dense(tensor)
    reduce_with(team.reduce, data, data, op, root=root)
    if team.rank == root:
        fill(tensor, data)


def broadcast(team: weft.Team, tensor: Tensor, root: int) -> None:
    data = dense(tensor)
    team.broadcast(data, root=root)
    fill(tensor, data)


def all_gather(team: weft.Team, output: Tensor, tensor: Tensor) -> None:
    data = dense(output)
    team.all_gather(dense(tensor), data)
    fill(output, data)


def all_gather_list(team: weft.Team, outputs: list[Tensor], tensor: Tensor) -> None:
    counts = _counts(team, outputs)
    data = outputs[0].new_empty(sum(counts))
    if len(set(counts)) == 1:
        team.all_gather(dense(tensor), data)
    else:
        team.all_to_all_v(dense(tensor), [(0, tensor.numel())] * team.size, data, _ranges(counts))
    fill_each(outputs, data)


def reduce_scatter(team: weft.Team, output: Tensor, tensor: Tensor, op: ReduceOp) -> None:
    data = dense(output)
    reduce_with(team.reduce_scatter, dense(tensor), data, op)
    fill(output, data)


def reduce_scatter_list(team: weft.Team, output: Tensor, tensors: list[Tensor], op: ReduceOp) -> None:
    counts = _counts(team, tensors)
    data = joined(tensors)
    if len(set(counts)) == 1:
        return reduce_scatter(team, output, data, op)
    for root, part in enumerate(data.split(counts)):
        reduce(team, part, op, root)
    fill(output, data.split(counts)[team.rank])


def gather(team: weft.Team, outputs: list[Tensor], tensor: Tensor, root: int) -> None:
    if team.rank != root:
        return team.gather(dense(tensor), root=root)
    counts = _even_counts(team, outputs)
    data = outputs[0].new_empty(sum(counts))
    team.gather(dense(tensor), data, root=root)
    fill_each(outputs, data)


def gather_single(team: weft.Team, output: Tensor, tensor: Tensor, root: int) -> None:
    data = dense(output)
    team.gather(dense(tensor), data if team.rank == root else None, root=root)
    fill(output, data)


def scatter(team: weft.Team, output: Tensor, tensors: list[Tensor], root: int) -> None:
    data = dense(output)
    team.scatter(joined(tensors) if team.rank == root and _even_counts(team, tensors) else None, data, root=root)
    fill(output, data)


def all_to_all(team: weft.Team, output: Tensor, tensor: Tensor, output_rows: list[int], input_rows: list[int]) -> None:
    data = dense(output)
    if output_rows or input_rows:
        sent, received = _counts_of_rows(team, tensor, input_rows), _counts_of_rows(team, output, output_rows)
        team.all_to_all_v(dense(tensor), _ranges(sent), data, _ranges(received))
    else:
        team.all_to_all(dense(tensor), data)
    fill(output, data)


def all_to_all_list(team: weft.Team, outputs: list[Tensor], tensors: list[Tensor]) -> None:
    sent, received = _counts(team, tensors), _counts(team, outputs)
    data = outputs[0].new_empty(sum(received))
    team.all_to_all_v(joined(tensors), _ranges(sent), data, _ranges(received))
    fill_each(outputs, data)


# A message has a team of its own two ends: 0 sends and 1 receives. NCCL ignores tags, and so does a GPU here.


@contextlib.contextmanager
def _after_tag(team: weft.Team) -> Iterator[None]:
    """If half a message were left, the next would take its data for a tag, or its tag for data."""
    try:
        yield
    except BaseException:
        team.abort()
        raise


def send(team: weft.Team, tensor: Tensor, tag: int) -> None:
    data = dense(tensor)
    if not tensor.is_cpu:
        return team.send(data, 1)
    team.send(torch.tensor([tag], device="cpu"), 1)
    with _after_tag(team):
        team.send(data, 1)


def recv(team: weft.Team, tensor: Tensor, tag: int) -> None:
    data = dense(tensor)
    if tensor.is_cpu:
        team.recv(sent := torch.tensor([tag], device="cpu"), 0)
        with _after_tag(team):
            if sent.item() != tag:
                raise weft.InvalidUsage(f"the next message has tag {sent.item()}, not {tag}; they come in order")
            team.recv(data, 0)
    else:
        team.recv(data, 0)
    fill(tensor, data)
