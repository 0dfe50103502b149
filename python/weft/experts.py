"""Dispatch and combine for mixtures of experts, on PyTorch's tensors. See docs/experts.md."""

import collections
import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal, NoReturn

import torch

from weft import _core
from weft._errors import InvalidUsage
from weft._sizes import divide_up, most_rows_by_expert, round_up

__all__ = ["Combined", "Dispatched", "ExpertBuffer", "Handle", "count_routing"]

Layout = Literal["by_token", "by_expert", "in_place"]
Quantization = Literal["fp8", "fp8_power_of_two", "fp8_exponents"]

# These go by the numbers of the enumerators in C++.
_LAYOUTS = ("by_token", "by_expert", "in_place")
_QUANTIZATIONS = (None, "fp8", "fp8_power_of_two", "fp8_exponents")
_BYTES = 1
_INDEX_TYPES = {torch.int32: 2, torch.int64: 4}
_FLOAT_TYPES = {torch.float16: 6, torch.bfloat16: 7, torch.float32: 8}


def _address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


def _device_of(team: _core.Team) -> torch.device:
    return torch.device(team.device.replace("gpu", "cuda"))


def _stream_on(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream) if device.type == "cuda" else 0


def _problem_with(tensor: Any, device: torch.device, shape: Sequence[int | None], dtypes: Any) -> str | None:
    """A length of None in `shape` may be any, and so may the type if `dtypes` is None."""
    if not isinstance(tensor, torch.Tensor):
        return f"must be a tensor, not {type(tensor).__name__}"
    if tensor.device != device:
        return f"is on {tensor.device}, but the team is on {device}"
    if dtypes is not None and tensor.dtype not in dtypes:
        return f"must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}"
    if tensor.dim() != len(shape) or any(a not in (None, b) for a, b in zip(shape, tensor.shape, strict=True)):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        return f"must have the shape [{wanted}], not {list(tensor.shape)}"
    return None


@dataclasses.dataclass(eq=False)
class Handle:
    """What a dispatch leaves for its combine, and for a later dispatch that is to repeat its order."""

    layout: Layout
    tokens: int
    choices: int
    experts: int
    capacity: int
    alignment: int
    rows_per_expert: int
    zero_gaps: bool
    _memory: torch.Tensor = dataclasses.field(repr=False)
    _filled: _core._ExpertHandle | None = dataclasses.field(default=None, repr=False)


class _Call:
    """The receiving half of a call, until it has been made."""

    _finish: Callable[[], None] | None = None

    def finish(self) -> None:
        """Makes the receiving half in the current stream, after those of earlier calls. It does so only once."""
        if self._finish is not None:
            self._finish()


@dataclasses.dataclass(eq=False)
class Dispatched(_Call):
    """The tokens that have come to this rank's experts. A tensor that the call or its layout does not have is None."""

    rows: torch.Tensor
    handle: Handle
    scales: torch.Tensor | None = None
    indices: torch.Tensor | None = None
    """For each row and choice, the expert's number within this rank, or -1."""
    weights: torch.Tensor | None = None
    tokens: torch.Tensor | None = None
    """Each row's token on its sender."""
    per_expert: torch.Tensor | None = None
    per_rank: torch.Tensor | None = None
    ranges: torch.Tensor | None = None
    """For each expert and sender, the count and the start of its rows among the expert's."""
    per_expert_list: list[int] | None = None
    """`per_expert`, if the host has waited for it."""


@dataclasses.dataclass(eq=False)
class Combined(_Call):
    rows: torch.Tensor
    weights: torch.Tensor | None = None


class ExpertBuffer:
    """Sends tokens to the ranks of their experts, and sums the answers. Making one is collective.

    The four limits are those of `weft::ExpertOptions`, and all ranks give the same. Calls run in the current stream.
    """

    def __init__(
        self,
        team: _core.Team,
        *,
        tokens: int,
        row_bytes: int,
        choices: int,
        experts: int,
        open_calls: int = 1,
        in_place: bool = False,
        masks: bool = False,
    ) -> None:
        limits = {"tokens": tokens, "row_bytes": row_bytes, "choices": choices, "experts": experts}
        options = limits | {"open_calls": open_calls, "in_place": int(bool(in_place)), "masks": int(bool(masks))}
        for name, value in options.items():
            if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 1 << 31:
                raise InvalidUsage(f"an ExpertBuffer's {name} must be a positive whole number, not {value!r}")
        tokens, row_bytes, choices, experts = map(int, limits.values())
        self._buffer = _core._ExpertBuffer(team, options)
        self._ranks = team.size
        self._open_calls = open_calls
        self._open: collections.deque[tuple[_Call, Callable[[], None]]] = collections.deque()
        self._inbox = torch.from_dlpack(self._buffer.inbox(team.size * tokens)) if in_place else None
        self.device = _device_of(team)
        self.tokens, self.row_bytes, self.choices, self.experts = tokens, row_bytes, choices, experts
        self.masks: torch.Tensor | None = torch.from_dlpack(self._buffer.masks()).view(torch.int64) if masks else None
        """A number for each rank, which is not 0 while that rank is left out. It may be changed between calls."""

    @property
    def nbytes(self) -> int:
        """The memory that it takes on this rank's device."""
        return self._buffer.nbytes

    def check(self) -> None:
        """Raises the first fault, if there is one."""
        self._buffer.check()

    def refuse(self, reason: str) -> NoReturn:
        """Makes it a fault that this rank cannot make its call, so that the others do not wait for it, and raises."""
        self._buffer.refuse(reason)
        raise AssertionError

    def agree_to_grow(self, *, tokens: int, row_bytes: int, choices: int, experts: int) -> None:
        """Before a buffer with these limits takes its place. It waits for all ranks, and raises unless they agree."""
        self._make_room(is_whole=True)
        limits = {"tokens": tokens, "row_bytes": row_bytes, "choices": choices, "experts": experts}
        self._buffer.agree_to_grow(limits, _stream_on(self.device))

    def inbox(self, dtype: torch.dtype, hidden: int) -> torch.Tensor:
        """A view of the rows of the layout "in_place". Experts may write their answers there, for `combine`."""
        if self._inbox is None:
            raise InvalidUsage("the buffer was not made with in_place=True")
        if hidden * dtype.itemsize > self.row_bytes:
            raise InvalidUsage(f"{hidden} elements of {dtype} do not fit in a row of {self.row_bytes} bytes")
        return self._inbox.view(self._ranks * self.tokens, -1).view(dtype)[:, :hidden]

    def dispatch(
        self,
        x: torch.Tensor,
        routing: "torch.Tensor | Handle",
        weights: torch.Tensor | None = None,
        *,
        layout: Layout = "by_token",
        experts: int | None = None,
        capacity: int | Literal["most", "exact"] = "most",
        scales: torch.Tensor | None = None,
        quantize: Quantization | None = None,
        scales_by_column: bool = False,
        alignment: int = 1,
        zero_gaps: bool = False,
        rows_per_expert: int = 0,
        keep_all_weights: bool = False,
        waits: torch.Tensor | None = None,
        finish: bool = True,
    ) -> Dispatched:
        """Sends each row of `x` to the experts that `routing` names, which is [tokens, choices], with -1 for none.

        The handle of an earlier dispatch in its place repeats that one's layout, experts, capacity, gaps and order.
        With the capacity "exact" the host waits for the counts, so the call cannot be captured. Without `finish` it
        only sends, and the result is valid after its `finish()`.
        """
        x = self._take(x, "x", (routing.tokens if isinstance(routing, Handle) else None, None))
        tokens, hidden = x.shape
        if isinstance(routing, Handle):
            layout, experts, choices, capacity = routing.layout, routing.experts, routing.choices, routing.capacity
            alignment, rows_per_expert = routing.alignment, routing.rows_per_expert
            zero_gaps = zero_gaps or routing.zero_gaps
            indices, index_type = self._core_of(routing).indices, torch.int32
        else:
            routing = self._take(routing, "the indices", (tokens, None), _INDEX_TYPES)
            choices, indices, index_type = routing.shape[1], _address(routing), routing.dtype
        experts = self.experts if experts is None else experts
        self._choose(layout, "layout", _LAYOUTS)
        self._choose(quantize, "quantize", _QUANTIZATIONS)
        if isinstance(capacity, str):
            self._choose(capacity, "a capacity that is no number", ("most", "exact"))
        else:
            capacity = self._count(capacity, "capacity", 0)
        experts, alignment = self._count(experts, "experts", 1), self._count(alignment, "alignment", 1)
        rows_per_expert = self._count(rows_per_expert, "rows_per_expert", 0)
        if layout == "in_place" and self._inbox is None:
            self.refuse("the buffer was not made with in_place=True")
        weights = self._take_optional(weights, "the weights", (tokens, choices), [torch.float32])
        scales = self._take_optional(scales, "the scales", (tokens, None), [torch.float32, torch.int32])
        self._take_waits(waits)

        is_float = x.dtype in _FLOAT_TYPES
        sent = {
            "indices": indices,
            "tokens": tokens,
            "choices": choices,
            "experts": experts,
            "index_type": _INDEX_TYPES[index_type],
            "rows": _address(x),
            "hidden": hidden if is_float else hidden * x.element_size(),
            "type": _FLOAT_TYPES.get(x.dtype, _BYTES),
            "layout": _LAYOUTS.index(layout),
            "weights": _address(weights),
            "quantization": _QUANTIZATIONS.index(quantize),
            "scales": _address(scales),
            "scale_words": 0 if scales is None else scales.shape[1],
        }
        local = divide_up(experts, self._ranks)
        waits_for_counts = capacity == "exact" and layout != "in_place" and rows_per_expert == 0
        self._make_room(is_whole=finish or waits_for_counts)
        counts = None
        if waits_for_counts:
            self._buffer.start_dispatch(sent, _stream_on(self.device))
            counts, received = self._await_counts(local)
            rows = sum(round_up(count, alignment) for count in counts) if layout == "by_expert" else received
        elif isinstance(capacity, int) and layout != "in_place":
            rows = capacity
        elif layout != "by_expert":
            rows = self._ranks * self.tokens
        else:
            rows = local * rows_per_expert or most_rows_by_expert(self._ranks, self.tokens, choices, experts, alignment)

        memory = self._empty(_core._ExpertHandle.bytes_for(tokens, choices, rows), dtype=torch.uint8)
        handle = Handle(layout, tokens, choices, experts, rows, alignment, rows_per_expert, zero_gaps, memory)
        result, scale_run = self._allocate_rows(handle, x, scales, quantize, scales_by_column)
        result.per_expert_list = counts
        self._allocate_routing(result, index_type, has_weights=weights is not None)
        is_copied = layout != "in_place"
        outputs = {
            "rows": _address(result.rows) if is_copied else 0,
            "capacity": rows,
            "handle": _address(memory),
            "indices": _address(result.indices),
            "weights": _address(result.weights),
            "keeps_all_weights": int(bool(keep_all_weights)),
            "scales": _address(result.scales) if is_copied else 0,
            "scale_run": scale_run,
            "tokens": _address(result.tokens),
            "per_expert": _address(result.per_expert),
            "per_rank": _address(result.per_rank),
            "waits": _address(waits),
            "alignment": alignment,
            "zeroes_gaps": int(bool(zero_gaps)),
            "rows_per_expert": rows_per_expert,
            "ranges": _address(result.ranges),
        }
        if finish and not waits_for_counts:
            handle._filled = self._buffer.dispatch(sent, outputs, _stream_on(self.device))
            return result
        if not waits_for_counts:
            self._buffer.start_dispatch(sent, _stream_on(self.device))

        def receive(_kept: object = (waits, *vars(result).values())) -> None:
            handle._filled = self._buffer.finish_dispatch(outputs, _stream_on(self.device))

        self._defer(result, receive, finish)
        return result

    def combine(
        self,
        x: torch.Tensor,
        handle: Handle,
        weights: torch.Tensor | None = None,
        *,
        factors: torch.Tensor | None = None,
        indices: torch.Tensor | None = None,
        biases: torch.Tensor | Sequence[torch.Tensor] = (),
        out: torch.Tensor | None = None,
        waits: torch.Tensor | None = None,
        finish: bool = True,
    ) -> Combined:
        """Gives each token the sum of its rows. `x` and `weights` have the shapes that the dispatch gave.

        `weights` only travel back. By expert, `factors` of [tokens, choices] multiply the rows, and `indices` are
        the dispatch's, with -1 for a choice that is to be left out.
        """
        core = self._core_of(handle)
        shape = self._shape_of(handle)
        self._check(x, "x", (*shape, None), _FLOAT_TYPES)
        is_in_inbox = self._inbox is not None and _address(x) == _address(self._inbox) and handle.layout == "in_place"
        if is_in_inbox and x.stride() != self.inbox(x.dtype, x.shape[-1]).stride():
            self.refuse("x lies in the inbox, but is not the view that inbox() gives")
        x = x if is_in_inbox else x.contiguous()
        tokens, choices, hidden = handle.tokens, handle.choices, x.shape[-1]
        weights_shape = shape if handle.layout == "by_expert" else (*shape, choices)
        weights = self._take_optional(weights, "the weights", weights_shape, [torch.float32])
        factors = self._take_optional(factors, "the factors", (tokens, choices), [torch.float32])
        indices = self._take_optional(indices, "the indices", (tokens, choices), _INDEX_TYPES)
        biases = [biases] if isinstance(biases, torch.Tensor) else biases
        if len(biases) > 2:
            self.refuse(f"it takes two biases at most, not {len(biases)}")
        biases = [self._take(bias, "a bias", (tokens, hidden), [x.dtype]) for bias in biases]
        if out is not None and self._take(out, "out", (tokens, hidden), [x.dtype]) is not out:
            self.refuse("out must be contiguous")
        self._take_waits(waits)

        result = Combined(self._empty(tokens, hidden, dtype=x.dtype) if out is None else out)
        if weights is not None:
            result.weights = self._empty(tokens, choices, dtype=torch.float32)
        sent = {
            "rows": 0 if is_in_inbox else _address(x),
            "hidden": hidden,
            "type": _FLOAT_TYPES[x.dtype],
            "weights": _address(weights),
        }
        outputs = {
            "rows": _address(result.rows),
            "factors": _address(factors),
            "indices": _address(indices),
            "index_type": _INDEX_TYPES[torch.int64 if indices is None else indices.dtype],
            "weights": _address(result.weights),
            "waits": _address(waits),
        } | {f"bias_{index}": _address(bias) for index, bias in enumerate(biases)}
        self._make_room(is_whole=finish)
        if finish:
            self._buffer.combine(core, sent, outputs, _stream_on(self.device))
            return result
        self._buffer.start_combine(core, sent, _stream_on(self.device))

        def receive(_kept: object = (handle, factors, indices, biases, waits, result.rows, result.weights)) -> None:
            self._buffer.finish_combine(outputs, _stream_on(self.device))

        self._defer(result, receive, finish=False)
        return result

    def _empty(self, *shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def _shape_of(self, handle: Handle) -> tuple[int, ...]:
        """That of a tensor with a value for each row."""
        each = handle.rows_per_expert
        if each > 0 and handle.capacity % each != 0:
            self.refuse(f"a capacity of {handle.capacity} is no multiple of rows_per_expert, which is {each}")
        return (handle.capacity // each, each) if each > 0 else (handle.capacity,)

    def _allocate_rows(
        self, handle: Handle, x: torch.Tensor, scales: torch.Tensor | None, quantize: str | None, by_column: bool
    ) -> tuple[Dispatched, int]:
        """Also returns the run of the scales."""
        hidden = x.shape[1]
        dtype = x.dtype if quantize is None else torch.float8_e4m3fn
        words, word_type = (0, torch.float32) if scales is None else (scales.shape[1], scales.dtype)
        if quantize == "fp8_exponents":
            words, word_type = divide_up(hidden, 512), torch.int32
        elif quantize is not None:
            words = divide_up(hidden, 128)
        shape = self._shape_of(handle)
        if handle.layout == "in_place":
            first = divide_up(hidden * dtype.itemsize, 4)
            if self._inbox is None or hidden * dtype.itemsize + 4 * words > self.row_bytes:
                self.refuse(f"the buffer was not made for rows of {hidden * dtype.itemsize + 4 * words} bytes in place")
            tails = self._inbox.view(handle.capacity, -1).view(word_type)[:, first : first + words]
            return Dispatched(self.inbox(dtype, hidden), handle, tails if words > 0 else None), 1
        result = Dispatched(self._empty(*shape, hidden, dtype=dtype), handle)
        if words == 0 or not by_column:
            result.scales = self._empty(*shape, words, dtype=word_type) if words > 0 else None
            return result, 1
        run = handle.rows_per_expert or round_up(handle.capacity, 4)
        result.scales = self._empty(*shape[:-1], words, run, dtype=word_type)[..., : shape[-1]].transpose(-1, -2)
        return result, max(run, 1)

    def _allocate_routing(self, result: Dispatched, index_type: torch.dtype, has_weights: bool) -> None:
        handle = result.handle
        shape = self._shape_of(handle)
        local = divide_up(handle.experts, self._ranks)
        if handle.layout == "by_expert":
            result.ranges = self._empty(local, self._ranks, 2)
        else:
            result.indices = self._empty(*shape, handle.choices, dtype=index_type)
        if has_weights:
            result.weights = self._empty(
                *(shape if result.indices is None else result.indices.shape), dtype=torch.float32
            )
        if handle.layout != "in_place":
            result.tokens, result.per_expert, result.per_rank = (
                self._empty(*shape),
                self._empty(local),
                self._empty(self._ranks),
            )

    def _await_counts(self, experts: int) -> tuple[list[int], int]:
        """Those of each expert, and the number of tokens."""
        counts = self._empty(experts + self._ranks)
        places = {"per_expert": _address(counts), "per_rank": _address(counts) + 4 * experts}
        self._buffer.count_dispatch(places, _stream_on(self.device))
        values = counts.tolist()
        self.check()
        return values[:experts], sum(values[experts:])

    def _finish_earliest(self, wanted: _Call | None = None) -> _Call:
        call, receive = self._open.popleft()
        call._finish = None
        receive()
        if call is not wanted and self.device.type == "cuda":
            # Its own `finish` may come in another stream.
            event = torch.cuda.current_stream(self.device).record_event()
            call._finish = lambda: torch.cuda.current_stream(self.device).wait_event(event)
        return call

    def _make_room(self, is_whole: bool) -> None:
        while len(self._open) >= (1 if is_whole else self._open_calls):
            self._finish_earliest()

    def _defer(self, call: _Call, receive: Callable[[], None], finish: bool) -> None:
        def finish_up_to_it() -> None:
            while self._finish_earliest(call) is not call:
                pass

        call._finish = finish_up_to_it
        self._open.append((call, receive))
        if finish:
            call.finish()

    def _core_of(self, handle: Handle) -> _core._ExpertHandle:
        if not isinstance(handle, Handle):
            self.refuse(f"a handle must come from a dispatch, and cannot be {type(handle).__name__}")
        while handle._filled is None and self._open:
            self._finish_earliest()
        if handle._filled is None:
            self.refuse("its handle is of a dispatch that has not been finished")
        return handle._filled

    def _check(self, tensor: Any, name: str, shape: Sequence[int | None], dtypes: Any = None) -> None:
        if problem := _problem_with(tensor, self.device, shape, dtypes):
            self.refuse(f"{name} {problem}")

    def _take(self, tensor: Any, name: str, shape: Sequence[int | None], dtypes: Any = None) -> torch.Tensor:
        self._check(tensor, name, shape, dtypes)
        return tensor.contiguous()

    def _take_optional(self, tensor: Any, name: str, shape: Sequence[int | None], dtypes: Any) -> torch.Tensor | None:
        return None if tensor is None else self._take(tensor, name, shape, dtypes)

    def _take_waits(self, waits: torch.Tensor | None) -> None:
        if self._take_optional(waits, "waits", (self._ranks,), [torch.int64]) is not waits:
            self.refuse("waits must be contiguous")

    def _choose(self, value: object, name: str, choices: Sequence[str | None]) -> None:
        if value not in choices:
            self.refuse(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")

    def _count(self, value: object, name: str, least: int) -> int:
        if not isinstance(value, numbers.Integral) or not least <= int(value) <= 1 << 30:
            self.refuse(f"{name} must be a whole number from {least} to 2**30, not {value!r}")
        return int(value)


def count_routing(
    team: _core.Team, indices: torch.Tensor, experts: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Where this rank's own tokens go: their number for each expert and each rank, and [tokens, ranks] of `bool`."""
    device = _device_of(team)
    if problem := _problem_with(indices, device, (None, None), _INDEX_TYPES):
        raise InvalidUsage(f"the indices {problem}")
    if experts < 1:
        raise InvalidUsage(f"there must be an expert, not {experts}")
    indices = indices.contiguous()
    per_expert, per_rank = (torch.empty(count, dtype=torch.int32, device=device) for count in (experts, team.size))
    is_on_rank = torch.empty(len(indices), team.size, dtype=torch.bool, device=device)
    fields = {
        "indices": _address(indices),
        "tokens": indices.shape[0],
        "choices": indices.shape[1],
        "experts": experts,
        "index_type": _INDEX_TYPES[indices.dtype],
        "per_expert": _address(per_expert),
        "per_rank": _address(per_rank),
        "is_on_rank": _address(is_on_rank),
    }
    _core._count_routing(team, fields, _stream_on(device))
    return per_expert, per_rank, is_on_rank
