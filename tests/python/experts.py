"""usage: experts.py DEVICE

A rank of the tests of `weft.experts` and of `deep_ep`, which it calls as vLLM, SGLang, Megatron and torchtitan do.
"""

import contextlib
import math
import os
import signal
import sys
import unittest

import numpy
import torch
import torch.distributed as dist

import weft
from weft.experts import ExpertBuffer

import deep_ep  # isort: skip
from deep_ep.utils import EventHandle, EventOverlap  # isort: skip

dist.init_process_group("gloo")
RANK, RANKS, GROUP = dist.get_rank(), dist.get_world_size(), dist.group.WORLD
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count()) if sys.argv[1] == "cuda" else torch.device("cpu")
if DEVICE.type == "cuda":
    torch.cuda.set_device(DEVICE)
LOCAL, CHOICES, HIDDEN, MOST = 4, 3, 512, numpy.int64(16)
EXPERTS = LOCAL * RANKS
check = unittest.TestCase()


def same(actual, expected):
    check.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
    check.assertTrue(torch.equal(actual.cpu().double(), expected.cpu().double()), f"{actual} is not {expected}")


class Batch:
    """The inputs of all ranks, and what follows from them for this one."""

    def __init__(self, seed, tokens=(MOST, 0, 7), absent=None):
        torch.manual_seed(seed)
        self.counts = [0 if rank == absent else tokens[rank % len(tokens)] for rank in range(RANKS)]
        self.all_x = torch.randn(sum(self.counts), HIDDEN).bfloat16()
        self.all_weights = torch.rand(len(self.all_x), CHOICES)
        self.all_indices = torch.rand(len(self.all_x), EXPERTS + 1).topk(CHOICES).indices - 1
        own = (each.split(self.counts)[RANK].to(DEVICE) for each in (self.all_x, self.all_indices, self.all_weights))
        self.x, self.indices, self.weights = own
        self.is_local = self.all_indices // LOCAL == RANK
        self.by_token = self.is_local.any(1)
        self.by_expert = [(self.all_indices == RANK * LOCAL + each).any(1) for each in range(LOCAL)]
        self.per_expert = [int(rows.sum()) for rows in self.by_expert]
        self.local_indices = torch.where(self.is_local, self.all_indices - RANK * LOCAL, -1)[self.by_token]
        self.is_on_rank = torch.stack([(self.indices // LOCAL == rank).any(1) for rank in range(RANKS)], 1)
        self.absent = absent

    def summed_by_rank(self, *biases):
        """If each rank answers with its number plus 1 times the row."""
        total = sum((bias.float() for bias in biases), torch.zeros_like(self.x, dtype=torch.float32))
        for rank in range(RANKS):
            total += (self.x * (rank + 1)).float() * self.is_on_rank[:, rank, None]
        return total.bfloat16()

    def summed_by_expert(self, factors):
        """The same for each expert."""
        total = torch.zeros_like(self.x, dtype=torch.float32)
        for index, factor in zip(self.indices.T, factors.T, strict=True):
            is_term = (index >= 0) & (index // LOCAL != (-2 if self.absent is None else self.absent))
            total += (self.x * (index[:, None] + 1).bfloat16()).float() * (factor * is_term)[:, None]
        return total.bfloat16()


def quantized(x, rounds=False):
    groups = x.float().unflatten(1, (-1, 128))
    largest = groups.abs().amax(2).clamp(1e-4)
    scales = largest * torch.tensor(1 / 448)
    factors = torch.tensor(448.0) / largest
    if rounds:
        scales = scales.double().log2().ceil().exp2().float()
        factors = 1 / scales
    return (groups * factors[..., None]).clamp(-448, 448).flatten(1).to(torch.float8_e4m3fn), scales


def normal_dispatch(buffer, batch, x, is_async=False, **more):
    previous = EventOverlap(EventHandle()) if is_async else None
    streams = {"async_finish": is_async, "allocate_on_comm_stream": is_async}
    per_rank, per_host, per_expert, is_on_rank, event = buffer.get_dispatch_layout(
        batch.indices, EXPERTS, previous_event=previous, **streams
    )
    layout = {"num_tokens_per_rank": per_rank, "num_tokens_per_rdma_rank": per_host, "is_token_in_rank": is_on_rank}
    more = {"topk_idx": batch.indices, "topk_weights": batch.weights} | more
    *results, event = buffer.dispatch(
        x, **layout, num_tokens_per_expert=per_expert, previous_event=event, **streams, **more
    )
    check.assertEqual(event.event is not None, is_async)
    event.current_stream_wait()
    same(is_on_rank, batch.is_on_rank)
    same(per_rank, batch.is_on_rank.sum(0).int())
    same(per_expert, torch.bincount(batch.indices.flatten() + 1, minlength=EXPERTS + 1)[1:].int())
    return results


def normal_mode_trains():
    config = deep_ep.Buffer.get_dispatch_config(RANKS)
    sizes = config.get_nvl_buffer_size_hint(2 * HIDDEN, RANKS), config.get_rdma_buffer_size_hint(2 * HIDDEN, RANKS)
    check.assertEqual((sizes[0] > 0, sizes[1]), (True, 0))
    buffer = deep_ep.Buffer(GROUP, *sizes, explicitly_destroy=True)
    layers = []
    # The second makes the buffer grow, under the first one's handle.
    for batch, is_async in ((Batch(1), False), (Batch(2, (5, 200)), True)):
        rows, indices, weights, counts, handle = normal_dispatch(buffer, batch, batch.x, is_async, expert_alignment=4)
        same(rows, batch.all_x[batch.by_token])
        same(indices, batch.local_indices)
        same(weights, (batch.all_weights * batch.is_local)[batch.by_token])
        check.assertEqual(counts, [math.ceil(count / 4) * 4 for count in batch.per_expert])
        layers.append((batch, handle, weights, is_async))
    for batch, handle, weights, is_async in layers:
        rows, *nothing, event = buffer.dispatch(batch.x, handle, async_finish=is_async)
        with event:
            check.assertEqual(nothing, [None] * 4)
        same(rows, batch.all_x[batch.by_token])
        biases = (batch.x * 3, batch.x.flip(1))
        total, returned, event = buffer.combine(rows * (RANK + 1), handle, weights, biases, async_finish=is_async)
        event.current_stream_wait()
        same(total, batch.summed_by_rank(*biases))
        same(returned, batch.weights * (batch.indices >= 0))
    buffer.destroy()
    with check.assertRaisesRegex(weft.InvalidUsage, "destroyed"):
        buffer.dispatch(batch.x, handle)


def normal_mode_takes_fp8_worst_tokens_and_no_indices():
    buffer, batch = deep_ep.Buffer(GROUP), Batch(3)
    fp8, scales = quantized(batch.x)
    used = len(batch.local_indices)
    (rows, got), indices, _, counts, handle = normal_dispatch(
        buffer, batch, (fp8, scales.T.contiguous().T), num_worst_tokens=RANKS * MOST
    )
    for actual, expected in zip((rows, got), quantized(batch.all_x[batch.by_token]), strict=True):
        same(actual[:used], expected)
    same(indices, torch.cat([batch.local_indices, torch.full((RANKS * MOST - used, CHOICES), -1)]))
    check.assertEqual(counts, [])
    answers = torch.cat([batch.all_x[batch.by_token], torch.full((RANKS * MOST - used, HIDDEN), math.nan).bfloat16()])
    same(buffer.combine(answers.to(DEVICE) * (RANK + 1), handle)[0], batch.summed_by_rank())

    rows, indices, weights, counts, _ = normal_dispatch(buffer, batch, batch.x, topk_idx=None, topk_weights=None)
    same(rows, batch.all_x[batch.by_token])
    check.assertEqual((indices, weights, counts), (None, None, batch.per_expert))


def answers_by_expert(rows):
    return rows * (torch.arange(LOCAL, device=DEVICE) + RANK * LOCAL + 1).bfloat16()[:, None, None]


def expect_low_latency_rows(batch, rows, counts):
    same(counts, torch.tensor(batch.per_expert).int())
    for expert, count in enumerate(batch.per_expert):
        same(rows[expert, :count], batch.all_x[batch.by_expert[expert]])


def low_latency_mode_interleaves_two_batches():
    hint = deep_ep.Buffer.get_low_latency_rdma_size_hint(MOST, HIDDEN, RANKS, EXPERTS)
    buffer = deep_ep.Buffer(GROUP, 0, hint, low_latency_mode=True, num_qps_per_rank=LOCAL)
    buffer.clean_low_latency_buffer(MOST, HIDDEN, EXPERTS)
    batches = Batch(4), Batch(5, (1, MOST))
    stats, waits = (
        torch.ones(LOCAL, dtype=torch.int32, device=DEVICE),
        torch.zeros(RANKS, dtype=torch.int64, device=DEVICE),
    )
    options = {"use_fp8": False, "return_recv_hook": True}
    sent = [
        buffer.low_latency_dispatch(each.x, each.indices, MOST, EXPERTS, stats, waits, **options) for each in batches
    ]
    buffer.get_local_buffer_tensor(torch.int8, use_rdma_buffer=True).zero_()
    combined = []
    for batch, (rows, counts, handle, _, hook) in zip(batches, sent, strict=True):
        hook()
        check.assertEqual((rows.shape, handle[2:]), ((LOCAL, RANKS * MOST, HIDDEN), (MOST, HIDDEN, EXPERTS)))
        expect_low_latency_rows(batch, rows, counts)
        per_sender = torch.stack([part.sum() for part in batch.by_expert[0].split(batch.counts)])
        same(handle[1][0], per_sender + (per_sender.cumsum(0) - per_sender << 32))
        tokens = torch.cat([torch.arange(count) for count in batch.counts])[batch.by_expert[0]]
        same(handle[0][0, : len(tokens)], tokens.int())
        buffer.get_next_low_latency_combine_buffer(handle).copy_(answers_by_expert(rows))
        out = torch.empty_like(batch.x)
        arguments = rows, batch.indices, batch.weights, handle
        combined.append(
            (out, buffer.low_latency_combine(*arguments, zero_copy=True, return_recv_hook=True, out=out)[2])
        )
    for batch, (out, hook) in reversed(list(zip(batches, combined, strict=True))):
        hook()
        same(out, batch.summed_by_expert(batch.weights))
    same(stats, (1 + sum(torch.tensor(batch.per_expert) for batch in batches)).int())
    check.assertGreater(waits.sum(), 0)


def low_latency_mode_quantizes():
    buffer, batch = deep_ep.Buffer(GROUP, low_latency_mode=True), Batch(6)
    for rounds, packs in ((False, False), (True, False), (True, True)):
        (rows, scales), _, _, event, hook = buffer.low_latency_dispatch(
            batch.x, batch.indices, MOST, EXPERTS, round_scale=rounds, use_ue8m0=packs, async_finish=True
        )
        event.current_stream_wait()
        words = HIDDEN // (512 if packs else 128)
        check.assertEqual((hook, scales.stride()), (None, (RANKS * MOST * words, 1, RANKS * MOST)))
        for expert, count in enumerate(batch.per_expert):
            fp8, expected = quantized(batch.all_x[batch.by_expert[expert]], rounds)
            same(rows[expert, :count], fp8)
            same(
                scales[expert, :count],
                (expected.view(torch.int32) >> 23).byte().view(torch.int32) if packs else expected,
            )


def version_2_serves_both_layouts():
    buffer = deep_ep.EPBuffer(GROUP, num_max_tokens_per_rank=MOST, hidden=HIDDEN, num_topk=CHOICES, deterministic=True)
    check.assertEqual(buffer.num_bytes % (2 << 20), 0)
    batch = Batch(7)
    padded = torch.tensor([math.ceil(count / 8) * 8 for count in batch.per_expert])
    used = len(batch.local_indices)
    for waits in (True, False):
        options = {
            "num_experts": EXPERTS,
            "expert_alignment": 8,
            "do_cpu_sync": waits,
            "async_with_compute_stream": True,
        }
        rows, indices, weights, handle, event = buffer.dispatch(
            batch.x, batch.indices, batch.weights, previous_event=buffer.capture(), **options
        )
        event.current_stream_wait()
        check.assertEqual(
            (len(rows), handle.psum_num_recv_tokens_per_scaleup_rank[-1]), (used if waits else RANKS * MOST, used)
        )
        check.assertEqual(handle.num_recv_tokens_per_expert_list, padded.tolist() if waits else [])
        same(handle.psum_num_recv_tokens_per_expert, padded.cumsum(0).int())
        same(indices[:used], batch.local_indices)
        same(weights[:used], batch.all_weights[batch.by_token])
        same(buffer.dispatch(batch.x, handle=handle)[0][:used], batch.all_x[batch.by_token])
        total, returned, _ = buffer.combine(rows * (RANK + 1), handle, weights, batch.x)
        same(total, batch.summed_by_rank(batch.x))
        same(returned, batch.weights * (batch.indices >= 0))

        options |= {"do_expand": True, "do_zero_padding": True, "use_tma_aligned_col_major_sf": True}
        (fp8, scales), indices, weights, handle, event = buffer.dispatch(
            quantized(batch.x), batch.indices, batch.weights, **options
        )
        event.current_stream_wait()
        most = math.ceil((RANKS * MOST * CHOICES + 7 * LOCAL) / 8) * 8
        check.assertEqual((indices, len(fp8), scales.stride()), (None, padded.sum() if waits else most, (1, len(fp8))))
        rows = buffer.dispatch(batch.x, handle=handle)[0]
        ends = handle.psum_num_recv_tokens_per_expert.tolist()
        for expert, (end, count) in enumerate(zip(ends, batch.per_expert, strict=True)):
            check.assertEqual(end - count, padded[:expert].sum())
            same(scales[end - count : end], quantized(batch.all_x[batch.by_expert[expert]])[1])
            for each in (fp8, rows):
                check.assertFalse(each[end : math.ceil(end / 8) * 8].float().any())
            rows[end - count : end] *= RANK * LOCAL + expert + 1
        total, returned, _ = buffer.combine(rows, handle, weights)
        same(total, batch.summed_by_expert(torch.ones_like(batch.weights)))
        same(returned, batch.weights * (batch.indices >= 0))
    buffer.barrier()


def rows_are_read_and_answered_in_place():
    team = weft.Team.from_environment(DEVICE)
    buffer = ExpertBuffer(team, tokens=MOST, row_bytes=2 * HIDDEN, choices=CHOICES, experts=EXPERTS, in_place=True)
    batch = Batch(8)
    got = buffer.dispatch(batch.x, batch.indices, layout="in_place", quantize="fp8")
    is_used = (got.indices >= 0).any(1)
    fp8, scales = quantized(batch.all_x[batch.by_token])
    same(got.rows.float()[is_used], fp8.float())
    same(got.scales[is_used], scales)
    answers = buffer.inbox(torch.bfloat16, HIDDEN)
    answers[is_used] = batch.all_x[batch.by_token].to(DEVICE) * (RANK + 1)
    same(buffer.combine(answers, got.handle).rows, batch.summed_by_rank())


def low_latency_mode_replays_in_a_graph():
    buffer, batch = deep_ep.Buffer(GROUP, low_latency_mode=True), Batch(9, (MOST,))

    def step():
        rows, _, handle, _, _ = buffer.low_latency_dispatch(batch.x, batch.indices, MOST, EXPERTS, use_fp8=False)
        return buffer.low_latency_combine(answers_by_expert(rows), batch.indices, batch.weights, handle)[0]

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = step()
    for seed in range(10, 13):
        other = Batch(seed, (MOST,))
        for name in ("x", "indices", "weights"):
            getattr(batch, name).copy_(getattr(other, name))
        graph.replay()
        same(total, other.summed_by_expert(other.weights))


@contextlib.contextmanager
def raises(pattern):
    with check.assertRaisesRegex(weft.InvalidUsage, pattern):
        yield
    dist.barrier()


def mistakes_are_named_on_every_rank():
    batch = Batch(13, (MOST,))
    wrong = batch.indices.clone()
    wrong[5, 1] = EXPERTS
    cases = [
        (rf"rank 1 dispatched token 5 with the index {EXPERTS}", batch.x, wrong),
        (f"rank 1 .* {2 * MOST} tokens", batch.x.repeat(2, 1), batch.indices.repeat(2, 1)),
        ("rank 1 .* the indices must be torch.int32 or torch.int64, not torch.float32", batch.x, batch.weights),
        (
            "disagree on the hidden size: rank . has (512|256), and rank . has (512|256)",
            batch.x[:, :256],
            batch.indices,
        ),
    ]
    for pattern, *spoilt in cases:
        buffer = deep_ep.ElasticBuffer(GROUP, num_max_tokens_per_rank=MOST, hidden=HIDDEN, num_topk=CHOICES)
        with raises(pattern):
            buffer.dispatch(*(spoilt if RANK == 1 else (batch.x, batch.indices)), num_experts=EXPERTS)
    buffer = deep_ep.ElasticBuffer(GROUP, num_max_tokens_per_rank=MOST)
    for x in (batch.x[:, :256], batch.x):
        buffer.dispatch(x, batch.indices, num_experts=EXPERTS)
    with raises(f"rank 1 needs a buffer for {4 * HIDDEN} bytes in a row"):
        buffer.dispatch(batch.x.repeat(1, 1 + RANK % 2), batch.indices, num_experts=EXPERTS)
    buffer = deep_ep.Buffer(GROUP)
    with raises("needs a handle, or else the results of get_dispatch_layout"):
        buffer.dispatch(batch.x) if RANK == 1 else normal_dispatch(buffer, batch, batch.x)
    with raises("rank 1 .*refused a call of dispatch"):
        buffer.get_dispatch_layout(batch.indices, EXPERTS)
    buffer = deep_ep.ElasticBuffer(GROUP)
    with raises("does not offer defer_epilogue"):
        buffer.dispatch(batch.x, defer_epilogue=True)
    with raises("does not offer comm"):
        deep_ep.Buffer(GROUP, comm=object())
    with raises("does not offer use_logfmt"):
        deep_ep.Buffer(GROUP).low_latency_combine(batch.x, batch.indices, batch.weights, (), use_logfmt=True)


def a_dead_rank_is_masked():
    buffer = deep_ep.Buffer(GROUP, low_latency_mode=True, enable_shrink=True)
    status = torch.empty(RANKS, dtype=torch.int32, device=DEVICE)

    def expect_step(batch):
        rows, counts, handle, _, _ = buffer.low_latency_dispatch(batch.x, batch.indices, MOST, EXPERTS, use_fp8=False)
        expect_low_latency_rows(batch, rows, counts)
        total = buffer.low_latency_combine(answers_by_expert(rows), batch.indices, batch.weights, handle)[0]
        same(total, batch.summed_by_expert(batch.weights))
        buffer.low_latency_query_mask_buffer(status)
        check.assertEqual(status.tolist(), [int(rank == batch.absent) for rank in range(RANKS)])

    buffer.low_latency_update_mask_buffer(0, True)
    buffer.low_latency_clean_mask_buffer()
    expect_step(Batch(14))
    dist.barrier()
    if RANK == 1:
        print(f"rank {RANK}: a_dead_rank_is_masked passed", flush=True)
        os._exit(0)
    for seed in (15, 16):
        expect_step(Batch(seed, absent=1))


signal.alarm(200)
check.assertIs(deep_ep.Buffer, weft.deep_ep.Buffer)
for case in (
    normal_mode_trains,
    normal_mode_takes_fp8_worst_tokens_and_no_indices,
    low_latency_mode_interleaves_two_batches,
    low_latency_mode_quantizes,
    version_2_serves_both_layouts,
    rows_are_read_and_answered_in_place,
    *([low_latency_mode_replays_in_a_graph] if DEVICE.type == "cuda" else []),
    mistakes_are_named_on_every_rank,
    a_dead_rank_is_masked,
):
    case()
    print(f"rank {RANK}: {case.__name__} passed", flush=True)
