"""Gives SGLang's tensor-parallel groups teams, and takes their all-reduces and fused norms.

SGLang only logs a hook that it cannot apply, so each of these gives right results without the others.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from sglang.srt.layers import dp_attention, flashinfer_comm_fusion, layernorm, layernorm_sp
from sglang.srt.layers.moe.utils import get_moe_a2a_backend
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.runtime_context import get_exec, get_parallel, get_server_args, process_model_config

from weft.engines import _say, _teams

# The last three are the whole tensor-parallel group, unless attention or the experts divide that.
_GROUPS = ("tp", "attention_tp", "moe_tp", "moe_ep")
_FUSED = _teams.define_fused_norm("sglang_all_reduce_rms_norm", _teams.sum_and_normalize)


@functools.cache
def install() -> None:
    hooks = {
        "distributed.parallel_state.GroupCoordinator.__init__": _create,
        "distributed.parallel_state.GroupCoordinator.destroy": _destroy,
        "distributed.parallel_state.GroupCoordinator.all_reduce": _all_reduce,
        "layers.layer_boundary.residual.add_norm.flashinfer_ar_fusion_applies": _fusion_applies,
        "layers.layernorm._forward_with_allreduce_fusion": _all_reduce_and_norm,
    }
    for target, hook in hooks.items():
        HookRegistry.register(f"sglang.srt.{target}", hook, HookType.AROUND)
    # Its answer is fixed once the server has started, so the compiler need not trace the model's configuration.
    torch.compiler.assume_constant_result(_may_fuse_in_deterministic_mode)


def _create(original: Callable[..., None], group: Any, *arguments: Any, **keywords: Any) -> None:
    original(group, *arguments, **keywords)
    if group.world_size == 1 or group.unique_name.partition(":")[0] not in _GROUPS:
        return
    if dist.get_backend(group.cpu_group) == "gloo":
        _teams.form("SGLang", group)
    else:
        _say(f"the plug-in stands aside in SGLang's group {group.unique_name}, because its ranks can change")


def _destroy(original: Callable[..., None], group: Any) -> None:
    _teams.close(group)
    original(group)


def _all_reduce(original: Callable[..., torch.Tensor], group: Any, input_: torch.Tensor) -> torch.Tensor:
    if not _teams.can_sum(group, input_):
        return original(group, input_)
    # In place, as SGLang's is whenever it uses NCCL, so a caller may read either tensor.
    _teams.all_reduce_in_place(input_, group.unique_name)
    return input_


def _may_fuse() -> bool:
    """SGLang's own fusion is not made for the layouts left out here. An on-policy target needs the trainer's norm."""
    return (
        get_parallel().tp_group.unique_name in _teams.teams
        and not dp_attention.is_dp_attention_enabled()
        and get_moe_a2a_backend().is_none()
        and not flashinfer_comm_fusion.uses_cutedsl_ar_fusion()
        and get_exec().deterministic.rl_on_policy_target is None
        and (not get_exec().comm.enforce_disable_flashinfer_allreduce_fusion or _may_fuse_in_deterministic_mode())
    )


def _may_fuse_in_deterministic_mode() -> bool:
    """That mode sets the option against fusion by itself. The server's arguments still hold what the user gave."""
    parallel = get_parallel()
    # With any of these, SGLang skips the fused call in some batches, and its own norm rounds differently.
    depends_on_batch = (
        parallel.attn_cp_size > 1
        or parallel.enable_attn_tp_input_scattered
        or parallel.disable_attn_tp_gather
        or layernorm_sp.layernorm_sp_enabled()
        or process_model_config().is_multimodal
    )
    return not (depends_on_batch or get_server_args().enforce_disable_flashinfer_allreduce_fusion)


def _fusion_applies(original: Callable[[int], bool], batch_size: int) -> bool:
    """There is no largest batch, so that a row takes the same arithmetic in all of them."""
    return batch_size > 0 if _may_fuse() else original(batch_size)


def _is_plain(norm: Any) -> bool:
    if type(norm) is layernorm.GemmaRMSNorm:
        return True
    return (
        type(norm) is layernorm.RMSNorm
        and norm.has_weight
        and norm.variance_size_override is None
        and norm.override_orig_dtype is None
        and not norm.fp32_residual
        and not norm.cast_x_before_out_mul
    )


def _all_reduce_and_norm(
    original: Callable[..., Any],
    norm: Any,
    x: torch.Tensor,
    residual: torch.Tensor | None,
    post_residual_addition: torch.Tensor | None,
    weight: torch.Tensor,
    use_attn_tp_group: bool = True,
) -> Any:
    """Returns the norm and a new residual. Callers rely on the old one staying as it is."""
    if residual is None or not _may_fuse():
        return original(norm, x, residual, post_residual_addition, weight, use_attn_tp_group)
    size, _, group = flashinfer_comm_fusion.resolve_fusion_group(use_attn_tp_group=use_attn_tp_group)
    if size == 1:
        return original(norm, x, residual, post_residual_addition, weight, use_attn_tp_group)
    if post_residual_addition is not None:
        residual = residual + post_residual_addition
    if not (_is_plain(norm) and _teams.can_sum(group, x) and _teams.can_normalize(x, residual, weight)):
        # The original would try FlashInfer, which may not have been set up, and which ignores a norm's options.
        return norm.forward(group.all_reduce(x), residual.clone())
    if type(norm) is layernorm.GemmaRMSNorm and norm.weight.dtype == x.dtype:
        # `weight` is 1 + this one, but rounded.
        return _FUSED(x, residual, norm.weight, norm.variance_epsilon, 1.0, group.unique_name)
    return _FUSED(x, residual, weight, norm.variance_epsilon, 0.0, group.unique_name)
