"""A pass for vLLM's compiler, which replaces an all-reduce and the RMSNorm after it with Weft's fused call.

vLLM's own fusion needs FlashInfer, ends at a size limit, and is off in batch-invariant mode. This one has no limit, so
a row takes the same arithmetic in every batch.
"""

import functools
import operator
from typing import Any

import torch
import vllm.ir.ops  # noqa: F401
from torch import fx
from vllm.compilation.passes.inductor_pass import InductorPass
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.v1.worker import ubatching

from weft.engines import _say, _teams

_ALL_REDUCE = torch.ops.vllm.all_reduce.default
_NORM = torch.ops.vllm_ir.rms_norm.default
_ADD_AND_NORM = torch.ops.vllm_ir.fused_add_rms_norm.default
# The passes that bring a graph into the form that this one looks for. All later ones could take the norm away.
_EARLIER_PASSES = ("NoOpEliminationPass", "AddRMSNormFusionPass")


def _sum_and_normalize(*arguments: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """With dual-batch overlap, microbatches take turns at each all-reduce. Without it, the two switches do nothing."""
    ubatching.dbo_switch_to_comm_sync("all-reduce-overlap")
    results = _teams.sum_and_normalize(*arguments)
    ubatching.dbo_yield_and_switch_from_comm_to_compute("all-reduce-overlap")
    return results


_FUSED = _teams.define_fused_norm("vllm_all_reduce_rms_norm", _sum_and_normalize)


@functools.cache
def install() -> None:
    configure = PostGradPassManager.configure

    @functools.wraps(configure)
    def configure_with_fusion(manager: Any, config: Any) -> None:
        configure(manager, config)
        place = 0
        while place < len(manager.passes) and type(manager.passes[place]).__name__ in _EARLIER_PASSES:
            place += 1
        manager.passes.insert(place, FusionPass())

    PostGradPassManager.configure = configure_with_fusion


class FusionPass(InductorPass):
    def __call__(self, graph: fx.Graph) -> None:
        for total in graph.find_nodes(op="call_function", target=_ALL_REDUCE):
            group = _arguments_of(total)["group_name"]
            if group in _teams.teams and _fuse(graph, total, group):
                _announce(group)


@functools.cache
def _announce(group: str) -> None:
    if _teams.teams[group].rank == 0:
        _say(f"the plug-in fuses all-reduces with norms in vLLM's group {group}")


def _arguments_of(node: fx.Node) -> dict[str, Any]:
    names = [argument.name for argument in node.target._schema.arguments]
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def _weight_and_bias(weight: fx.Node) -> tuple[fx.Node, float]:
    """Gemma's norms pass `weight.float() + 1`, which Weft computes itself."""
    if weight.target is not torch.ops.aten.add.Tensor or weight.args[1] != 1 or weight.kwargs:
        return weight, 0.0
    if weight.meta["val"].dtype != torch.float32:
        return weight, 0.0
    widened = weight.args[0]
    is_conversion = widened.target is torch.ops.prims.convert_element_type.default
    return (widened.args[0] if is_conversion else widened), 1.0


def _fuse(graph: fx.Graph, total: fx.Node, group: str) -> bool:
    # The fused call takes the norm's place, so nothing before the norm may read the sum.
    norm = min(total.users, default=None)
    if norm is None or norm.target not in (_NORM, _ADD_AND_NORM):
        return False
    given = _arguments_of(norm)
    residual = given.get("x_residual")
    if given["x"] is not total or given["weight"] is None or given.get("variance_size") is not None:
        return False
    # With a residual, the fused call does not give the bare sum.
    if residual is not None and (len(total.users) > 1 or residual is total):
        return False
    x = _arguments_of(total)["tensor"]
    weight, bias = _weight_and_bias(given["weight"])
    # The graph after the norm may rely on the layout of its results, and Weft's are contiguous.
    values = [node.meta["val"] for node in (x, residual) if node is not None]
    if not all(value.is_contiguous() for value in values) or not isinstance(given["epsilon"], float):
        return False
    if not _teams.can_normalize(values[0], None if residual is None else values[1], weight.meta["val"]):
        return False

    with graph.inserting_before(norm):
        fused = graph.call_function(_FUSED, (x, residual, weight, given["epsilon"], bias, group))
        if residual is None:
            fused.meta["val"] = (norm.meta["val"], total.meta["val"])
            for index, old in enumerate((norm, total)):
                result = graph.call_function(operator.getitem, (fused, index))
                result.meta["val"] = old.meta["val"]
                old.replace_all_uses_with(result)
        else:
            fused.meta["val"] = norm.meta["val"]
            norm.replace_all_uses_with(fused)
    graph.erase_node(norm)
    graph.erase_node(total)
    return True
