"""Gives vLLM's tensor-parallel group a team, and its compiler a pass that fuses all-reduces with norms."""

import functools
from typing import Any

import torch
from vllm import envs
from vllm.distributed.parallel_state import GroupCoordinator

import weft
from weft.engines import _teams


@functools.cache
def install() -> None:
    create, destroy = GroupCoordinator.__init__, GroupCoordinator.destroy

    @functools.wraps(create)
    def create_with_team(group: Any, *arguments: Any, **keywords: Any) -> None:
        create(group, *arguments, **keywords)
        # A group of one rank has no communicator.
        if group.unique_name.startswith("tp:") and group.device_communicator and _teams.form("vLLM", group):
            _take_all_reduce(group)

    @functools.wraps(destroy)
    def destroy_with_team(group: Any) -> None:
        _teams.close(group)
        destroy(group)

    GroupCoordinator.__init__ = create_with_team
    GroupCoordinator.destroy = destroy_with_team
    # This table is part of the key of vLLM's cache. Graphs compiled with and without the plug-in must stay apart.
    envs.environment_variables["WEFT_PLUGIN_VERSION"] = lambda: weft.__version__


def _take_all_reduce(group: Any) -> None:
    # Only workers get here, so the other processes do not pay for importing the compiler.
    from weft.engines import _vllm_fusion

    engines_all_reduce = group.device_communicator.all_reduce

    def all_reduce(input_: torch.Tensor) -> torch.Tensor:
        if not _teams.can_sum(group, input_):
            return engines_all_reduce(input_)
        out = torch.empty_like(input_)
        _teams.all_reduce(input_, out, group.unique_name)
        return out

    group.device_communicator.all_reduce = all_reduce
    # The compiler then sees one operator instead of tracing the function above. On CUDA that is so already.
    group.use_custom_op_call = True
    _vllm_fusion.install()
