"""Version 2 of DeepEP: `ElasticBuffer`, which 2.5 calls `EPBuffer`."""

import dataclasses
from typing import Any

import torch
import torch.distributed as dist

import weft
from weft._sizes import most_rows_by_expert, round_up
from weft.deep_ep._ranks import (
    USUAL_CHOICES,
    Bias,
    Ranks,
    Rows,
    bytes_of_buffer,
    collective,
    join_rows,
    refuse_used,
    row_bytes_of,
    split_rows,
)
from weft.deep_ep.utils import EventHandle, EventOverlap
from weft.experts import Handle

# Callers only pass it back, or keep so many multiprocessors free of their own kernels.
_MULTIPROCESSORS = 32


@dataclasses.dataclass(eq=False)
class EPHandle:
    topk_idx: torch.Tensor
    num_experts: int
    num_max_tokens_per_rank: int
    expert_alignment: int
    num_sms: int
    do_expand: bool
    num_recv_tokens: int
    num_recv_tokens_per_expert_list: list[int]
    num_unaligned_recv_tokens_per_expert: torch.Tensor
    psum_num_recv_tokens_per_scaleup_rank: torch.Tensor
    psum_num_recv_tokens_per_expert: torch.Tensor
    _handle: Handle


def _prefix_sums(counts: torch.Tensor, alignment: int = 1, ends_before_gaps: bool = False) -> torch.Tensor:
    if alignment == 1:
        return counts.cumsum(0, dtype=torch.int32)
    gaps = -counts % alignment
    ends = (counts + gaps).cumsum(0, dtype=torch.int32)
    return ends - gaps if ends_before_gaps else ends


class ElasticBuffer:
    """Making one is collective. It is always deterministic, and its memory follows the calls' shapes."""

    def __init__(
        self,
        group: Any,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int = 3,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: int = 300,
        num_gpu_timeout_secs: int = 100,
        explicitly_destroy: bool = False,
    ) -> None:
        self._ranks = Ranks(group, max(num_cpu_timeout_secs, num_gpu_timeout_secs))
        self._row_bytes, self._choices = 2 * hidden, num_topk
        self.group, self.rank_idx, self.num_ranks = group, self._ranks.rank, self._ranks.size
        self.num_max_tokens_per_rank, self.explicitly_destroy = num_max_tokens_per_rank, explicitly_destroy
        self.num_bytes = num_bytes or self.get_buffer_size_hint(group, num_max_tokens_per_rank, hidden, num_topk)

    def destroy(self) -> None:
        self._ranks.close()

    def barrier(self, use_comm_stream: bool = True, with_cpu_sync: bool = False) -> None:
        self._ranks.barrier()
        if with_cpu_sync and torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def get_comm_stream(self) -> torch.cuda.Stream | None:
        return self._ranks.stream()

    def get_theoretical_num_sms(self, num_experts: int, num_topk: int, *hints: Any, **named_hints: Any) -> int:
        return _MULTIPROCESSORS

    @staticmethod
    def get_buffer_size_hint(
        group: Any,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        ranks = dist.get_world_size(group)
        return bytes_of_buffer(ranks, num_max_tokens_per_rank, 2 * hidden, num_topk or USUAL_CHOICES)

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    @collective
    def dispatch(
        self,
        x: Rows,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
        *,
        defer_epilogue: bool = False,
    ) -> tuple[Rows, torch.Tensor | None, torch.Tensor | None, EPHandle, EventOverlap]:
        refuse_used(defer_epilogue=defer_epilogue)
        rows, scales = split_rows(x)
        if handle is not None:
            topk_idx, num_experts, do_expand = handle.topk_idx, handle.num_experts, handle.do_expand
            num_max_tokens_per_rank, expert_alignment = handle.num_max_tokens_per_rank, handle.expert_alignment
        tokens, alignment = num_max_tokens_per_rank or self.num_max_tokens_per_rank, expert_alignment or 1
        if topk_idx is None or not num_experts or not tokens:
            raise weft.InvalidUsage("a dispatch needs a handle, or else topk_idx, num_experts and the most tokens")
        choices = topk_idx.shape[-1]
        buffer = self._ranks.buffer(
            rows.device,
            tokens=max(tokens, self.num_max_tokens_per_rank),
            row_bytes=max(row_bytes_of(rows, scales), self._row_bytes),
            choices=max(choices, self._choices),
            experts=num_experts,
        )
        if len(rows) > tokens:
            buffer.refuse(f"it has {len(rows)} tokens, but num_max_tokens_per_rank is {tokens}")
        most = self.num_ranks * tokens
        if do_expand:
            most = most_rows_by_expert(self.num_ranks, tokens, choices, num_experts, alignment)

        def send() -> tuple[Any, tuple[torch.Tensor, ...]]:
            received = buffer.dispatch(
                rows,
                topk_idx if handle is None else handle._handle,
                topk_weights,
                layout="by_expert" if do_expand else "by_token",
                experts=num_experts,
                capacity="exact" if do_cpu_sync or do_cpu_sync is None else most,
                scales=scales,
                scales_by_column=use_tma_aligned_col_major_sf,
                alignment=alignment if do_expand else 1,
                zero_gaps=do_zero_padding and do_expand,
                keep_all_weights=True,
            )
            if cumulative_local_expert_recv_stats is not None:
                cumulative_local_expert_recv_stats.add_(received.per_expert)
            if received.indices is not None:
                received.indices = received.indices.to(topk_idx.dtype)
            if handle is not None:
                return received, ()
            sums = _prefix_sums(received.per_rank), _prefix_sums(received.per_expert, alignment, do_expand)
            return received, (topk_idx.clone() if do_handle_copy else topk_idx, *sums)

        inputs = (x, topk_idx, topk_weights, handle and handle._handle)
        after = (previous_event, previous_event_before_epilogue)
        (received, kept), event = self._ranks.run(send, inputs, async_with_compute_stream, *after)
        handle = handle or EPHandle(
            topk_idx=kept[0],
            num_experts=num_experts,
            num_max_tokens_per_rank=tokens,
            expert_alignment=alignment,
            num_sms=num_sms or _MULTIPROCESSORS,
            do_expand=do_expand,
            num_recv_tokens=len(received.rows),
            num_recv_tokens_per_expert_list=[round_up(count, alignment) for count in received.per_expert_list or []],
            num_unaligned_recv_tokens_per_expert=received.per_expert,
            psum_num_recv_tokens_per_scaleup_rank=kept[1],
            psum_num_recv_tokens_per_expert=kept[2],
            _handle=received.handle,
        )
        return join_rows(received), received.indices, received.weights, handle, event

    @collective
    def combine(
        self,
        x: torch.Tensor,
        handle: EPHandle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        *,
        defer_epilogue: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        refuse_used(defer_epilogue=defer_epilogue)
        after = (previous_event, previous_event_before_epilogue)
        return self._ranks.combine(x, handle._handle, topk_weights, bias, async_with_compute_stream, *after)

    def lb_prefetch_weights(self, *arguments: Any, **keywords: Any) -> None:
        refuse_used(lb_prefetch_weights=True)

    def lb_reduce_grads(self, *arguments: Any, **keywords: Any) -> None:
        refuse_used(lb_reduce_grads=True)
