"""Version 1 of DeepEP: `Buffer`, in its normal and its low-latency mode."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

import weft
from weft._sizes import divide_up, round_up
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
from weft.experts import ExpertBuffer, Handle, Quantization, count_routing

_RANKS_ON_A_HOST = 8
_SECONDS_BEFORE_MASKING = 100


@dataclasses.dataclass
class Config:
    """DeepEP's tuning, which has no effect."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        ranks = min(num_ranks, _RANKS_ON_A_HOST)
        return bytes_of_buffer(ranks, self.num_max_nvl_chunked_recv_tokens, hidden_bytes, USUAL_CHOICES)

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        others = (num_ranks - 1) // _RANKS_ON_A_HOST
        return bytes_of_buffer(others, self.num_max_rdma_chunked_recv_tokens, hidden_bytes, 0)


class _LowLatencyHandle(tuple[Any, ...]):
    """DeepEP's five values, with Weft's handle beside them."""

    handle: Handle


def _with_headroom(tokens: int) -> int:
    """So that a buffer seldom grows."""
    return round_up(tokens, 1024) if tokens > 1024 else max(1 << int(tokens - 1).bit_length(), 64)


class Buffer:
    """Making one is collective. Its memory follows the calls' shapes, and not the sizes in bytes."""

    num_sms = 20

    def __init__(
        self,
        group: Any,
        num_nvl_bytes: int = 0,
        num_rdma_bytes: int = 0,
        low_latency_mode: bool = False,
        num_qps_per_rank: int = 24,
        allow_nvlink_for_low_latency_mode: bool = True,
        allow_mnnvl: bool = False,
        explicitly_destroy: bool = False,
        enable_shrink: bool = False,
        comm: Any = None,
        *,
        use_fabric: bool = False,
    ) -> None:
        refuse_used(comm=comm)
        self._ranks = Ranks(group, _SECONDS_BEFORE_MASKING if enable_shrink else None)
        self.group, self.rank, self.group_size = group, self._ranks.rank, self._ranks.size
        self.num_nvl_bytes, self.num_rdma_bytes = num_nvl_bytes, num_rdma_bytes
        self.low_latency_mode, self.explicitly_destroy = low_latency_mode, explicitly_destroy
        self.enable_shrink = enable_shrink
        # On the host until the first low-latency call, and then the device's own.
        self._masks = torch.zeros(self.group_size, dtype=torch.int64, device="cpu")
        self._has_device_masks = False
        self._local_buffers: dict[bool, torch.Tensor] = {}
        self._combine_buffer: torch.Tensor | None = None

    def destroy(self) -> None:
        self._masks, self._local_buffers, self._combine_buffer = torch.empty(0), {}, None
        self._ranks.close()

    @staticmethod
    def is_sm90_compiled() -> bool:
        """Callers ask this to learn whether there are FP8 and the low-latency mode."""
        return True

    @staticmethod
    def set_num_sms(new_num_sms: int) -> None:
        Buffer.num_sms = new_num_sms

    @staticmethod
    def capture() -> EventOverlap:
        return EventOverlap(EventHandle())

    @staticmethod
    def get_dispatch_config(num_ranks: int) -> Config:
        return Config(Buffer.num_sms)

    get_combine_config = get_dispatch_config

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        return bytes_of_buffer(num_ranks, num_max_dispatch_tokens_per_rank, 2 * hidden, USUAL_CHOICES, open_calls=2)

    def get_comm_stream(self) -> torch.cuda.Stream | None:
        return self._ranks.stream()

    def get_local_buffer_tensor(
        self, dtype: torch.dtype, size: Any = None, offset: int = 0, use_rdma_buffer: bool = False
    ) -> torch.Tensor:
        """Memory of the stated size that no call uses, since callers zero it after a fault."""
        if use_rdma_buffer not in self._local_buffers:
            nbytes = self.num_rdma_bytes if use_rdma_buffer else self.num_nvl_bytes
            device = "cuda" if torch.cuda.is_initialized() else "cpu"
            self._local_buffers[use_rdma_buffer] = torch.zeros(nbytes, dtype=torch.uint8, device=device)
        rest = self._local_buffers[use_rdma_buffer][offset * dtype.itemsize :]
        elements = rest[: len(rest) - len(rest) % dtype.itemsize].view(dtype)
        return elements if size is None else elements[: torch.Size(size).numel()].view(size)

    def get_dispatch_layout(
        self,
        topk_idx: torch.Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor, torch.Tensor, EventOverlap]:
        team = self._ranks.team(topk_idx.device)

        def count() -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor, torch.Tensor]:
            per_expert, per_rank, is_on_rank = count_routing(team, topk_idx, num_experts)
            if self.group_size <= _RANKS_ON_A_HOST:
                return per_rank, None, per_expert, is_on_rank
            padded = torch.nn.functional.pad(is_on_rank, (0, -self.group_size % _RANKS_ON_A_HOST))
            per_host = padded.unflatten(1, (-1, _RANKS_ON_A_HOST)).any(2).sum(0, dtype=torch.int32)
            return per_rank, per_host, per_expert, is_on_rank

        layout, event = self._ranks.run(count, (topk_idx,), async_finish, previous_event)
        return (*layout, event)

    @collective
    def dispatch(
        self,
        x: Rows,
        handle: Handle | None = None,
        num_tokens_per_rank: torch.Tensor | None = None,
        num_tokens_per_rdma_rank: torch.Tensor | None = None,
        is_token_in_rank: torch.Tensor | None = None,
        num_tokens_per_expert: torch.Tensor | None = None,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[Rows, torch.Tensor | None, torch.Tensor | None, list[int] | None, Any, EventOverlap]:
        rows, scales = split_rows(x)
        row_bytes = row_bytes_of(rows, scales)
        if handle is not None:
            buffer = self._ranks.buffer(rows.device, tokens=1, row_bytes=row_bytes, choices=1, experts=1)
            again, event = self._ranks.run(
                lambda: buffer.dispatch(rows, handle, scales=scales), (x, handle), async_finish, previous_event
            )
            return join_rows(again), None, None, None, None, event

        routing = topk_idx if topk_idx is not None else is_token_in_rank
        if num_tokens_per_expert is None or routing is None:
            raise weft.InvalidUsage("a dispatch needs a handle, or else the results of get_dispatch_layout")
        experts = len(num_tokens_per_expert) if topk_idx is not None else self.group_size
        tokens, choices, most_experts = len(rows), routing.shape[-1], experts
        if num_worst_tokens > 0:
            affordable = self.num_nvl_bytes // ((self.group_size + choices) * max(row_bytes, 1))
            tokens = max(divide_up(num_worst_tokens, self.group_size), min(num_worst_tokens, affordable))
        # With `num_worst_tokens` a peer may be replaying a graph, and then its host makes no call.
        if num_worst_tokens == 0 or not self._ranks.has_buffer(rows.device):
            tokens, row_bytes, choices, most_experts = self._ranks.most(
                max(tokens, len(rows)), row_bytes, choices, experts
            )
        buffer = self._ranks.buffer(
            rows.device, tokens=_with_headroom(tokens), row_bytes=row_bytes, choices=choices, experts=most_experts
        )

        def send() -> Any:
            indices = routing
            if topk_idx is None:
                indices = torch.where(routing, torch.arange(self.group_size, device=rows.device), -1)
            return buffer.dispatch(
                rows, indices, topk_weights, experts=experts, capacity=num_worst_tokens or "exact", scales=scales
            )

        received, event = self._ranks.run(send, (x, routing, topk_weights), async_finish, previous_event)
        counts = received.per_expert_list or []
        if topk_idx is None and counts:
            totals = num_tokens_per_expert.to("cpu", copy=True)
            self._ranks.hosts.all_reduce(totals)
            local = divide_up(len(totals), self.group_size)
            counts = totals[self.rank * local :][:local].tolist()
        indices = received.indices if topk_idx is not None else None
        aligned = [round_up(count, expert_alignment) for count in counts]
        return join_rows(received), indices, received.weights, aligned, received.handle, event

    @collective
    def combine(
        self,
        x: torch.Tensor,
        handle: Handle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        return self._ranks.combine(x, handle, topk_weights, bias, async_finish, previous_event)

    def clean_low_latency_buffer(self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int) -> None:
        """The two modes share no memory, so there is nothing to clean."""

    @collective
    def low_latency_dispatch(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        dispatch_wait_recv_cost_stats: torch.Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        *,
        use_nvfp4: bool = False,
        x_global_scale: Any = None,
    ) -> tuple[Rows, torch.Tensor, tuple[Any, ...], EventOverlap, Callable[[], None] | None]:
        refuse_used(use_nvfp4=use_nvfp4, x_global_scale=x_global_scale)
        x, _ = split_rows(x)
        tokens = num_max_dispatch_tokens_per_rank
        buffer = self._low_latency_buffer(x, tokens, topk_idx.shape[-1], num_experts)
        if len(x) > tokens:
            buffer.refuse(f"it has {len(x)} tokens, but num_max_dispatch_tokens_per_rank is {tokens}")
        if use_fp8 and use_ue8m0 and not round_scale:
            buffer.refuse("use_ue8m0 needs round_scale")
        quantize: Quantization = "fp8_exponents" if use_ue8m0 else "fp8_power_of_two" if round_scale else "fp8"
        stats = cumulative_local_expert_recv_stats

        def send() -> Any:
            received = buffer.dispatch(
                x,
                topk_idx,
                layout="by_expert",
                experts=num_experts,
                quantize=quantize if use_fp8 else None,
                scales_by_column=True,
                rows_per_expert=self.group_size * tokens,
                waits=self._waits_in(dispatch_wait_recv_cost_stats),
                finish=not return_recv_hook,
            )
            if stats is not None and not return_recv_hook:
                stats.add_(received.per_expert)
            return received

        def hook() -> None:
            nonlocal stats
            received.finish()
            if stats is not None:
                stats.add_(received.per_expert)
                stats = None

        received, event = self._ranks.run(send, (x, topk_idx), async_finish and not return_recv_hook)
        ranges = received.ranges.view(torch.int64).squeeze(2)
        handle = _LowLatencyHandle((received.tokens, ranges, tokens, x.shape[1], num_experts))
        handle.handle = received.handle
        return join_rows(received), received.per_expert, handle, event, hook if return_recv_hook else None

    def low_latency_dispatch_fp4(self, *arguments: Any, **keywords: Any) -> None:
        refuse_used(low_latency_dispatch_fp4=True)

    @collective
    def low_latency_combine(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        handle: _LowLatencyHandle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: torch.Tensor | None = None,
        combine_wait_recv_cost_stats: torch.Tensor | None = None,
        **forks: Any,
    ) -> tuple[torch.Tensor, EventOverlap, Callable[[], None] | None]:
        refuse_used(use_logfmt=use_logfmt, **forks)
        if not isinstance(handle, _LowLatencyHandle):
            raise weft.InvalidUsage("the handle must be the very one that low_latency_dispatch gave")
        rows = self.get_next_low_latency_combine_buffer(handle) if zero_copy else x
        buffer = self._low_latency_buffer(rows, 1, 1, 1)
        waits = self._waits_in(combine_wait_recv_cost_stats)

        def send() -> Any:
            return buffer.combine(
                rows,
                handle.handle,
                factors=topk_weights,
                indices=topk_idx,
                out=out,
                waits=waits,
                finish=not return_recv_hook,
            )

        inputs = (rows, topk_idx, topk_weights, handle.handle)
        combined, event = self._ranks.run(send, inputs, async_finish and not return_recv_hook)
        return combined.rows, event, combined.finish if return_recv_hook else None

    def get_next_low_latency_combine_buffer(self, handle: _LowLatencyHandle) -> torch.Tensor:
        shape, device = (*handle[0].shape, handle[3]), handle[0].device
        if self._combine_buffer is None or (self._combine_buffer.shape, self._combine_buffer.device) != (shape, device):
            self._combine_buffer = torch.empty(shape, dtype=torch.bfloat16, device=device)
        return self._combine_buffer

    def low_latency_update_mask_buffer(self, rank_to_mask: int, mask: bool = False) -> None:
        if not 0 <= rank_to_mask < self.group_size:
            raise weft.InvalidUsage(f"rank {rank_to_mask} is out of range: there are {self.group_size} ranks")
        self._own_masks()[rank_to_mask].fill_(int(mask))

    def low_latency_clean_mask_buffer(self) -> None:
        self._own_masks().zero_()

    def low_latency_query_mask_buffer(self, mask_status: torch.Tensor) -> None:
        mask_status.copy_(self._own_masks())

    def _own_masks(self) -> torch.Tensor:
        if not self.enable_shrink:
            raise weft.InvalidUsage("only a buffer that was made with enable_shrink has masks")
        return self._masks

    def _waits_in(self, stats: torch.Tensor | None) -> torch.Tensor | None:
        return None if stats is None else stats.view(-1)[: self.group_size]

    def _low_latency_buffer(self, x: torch.Tensor, tokens: int, choices: int, experts: int) -> ExpertBuffer:
        row_bytes = max(row_bytes_of(x, None), x.shape[-1] + 4)  # A row of very few elements is shorter than its scale.
        limits = {"tokens": tokens, "row_bytes": row_bytes, "choices": choices, "experts": experts}
        buffer = self._ranks.buffer(x.device, low_latency=True, masks=self.enable_shrink, **limits)
        if buffer.masks is not None:
            if not self._has_device_masks and self._masks.any():
                buffer.masks.copy_(self._masks)
            self._masks, self._has_device_masks = buffer.masks, True
        return buffer
