"""Dispatch and combine on a GPU, beside bare kernels and beside an all-gather with a reduce-scatter."""

import re
import statistics

from .frontends import python
from .gpu import FLOOR_RUNS
from .programs import Programs, Result
from .scorecard import Scorecard

LAYOUTS = {"in_place_us": "in place", "packed_us": "packed"}
# By ranks and tokens, the µs of DeepEP 2.1's normal mode with ranks that share one H200.
DEEP_EP = {
    2: {1: 53.7, 16: 57.0, 128: 63.6, 4096: 583},
    4: {1: 71.2, 16: 72.9, 128: 121, 4096: 1630},
    8: {1: 84.8, 16: 102, 128: 239, 4096: 4946},
}


def rows_of(run: Programs, *options: str) -> list[Result]:
    """With even routing, which is all that the bare kernels have."""
    result = run.results_of("experts", "--routing", "even", *options)[0]
    print("\nDispatch and combine, {ranks} ranks on {hosts} hosts, {hardware}, against {peer}".format(**result))
    print("Tokens, and the µs in place, packed, and of the all-gather and reduce-scatter of Weft[ and of the peer].")
    rows: list[Result] = result["rows"]
    for row in rows:
        print(f"{row['tokens']:8}", *(f"{row[name]:10.2f}" for name in row if name.endswith("_us")), flush=True)
    return rows


def bare_times(run: Programs, ranks: int) -> dict[int, float]:
    """By tokens, the median of several runs."""
    runs: dict[int, list[float]] = {}
    for tokens, time in re.findall(
        r"(\d+) tokens +([\d.]+) us", run.run_bare("bench_experts_floor", ranks, FLOOR_RUNS)
    ):
        runs.setdefault(int(tokens), []).append(float(time))
    medians = {tokens: statistics.median(times) for tokens, times in runs.items()}
    print("bare kernels:", *(f"{time:.2f}" for time in medians.values()), flush=True)
    return medians


def judge_one_host(run: Programs, card: Scorecard, ranks: int) -> None:
    rows = rows_of(run, "-n", str(ranks), *run.against_default_nccl)
    bare = bare_times(run, ranks)
    what = f"Experts, {ranks} ranks, in place"
    over = statistics.geometric_mean(row["in_place_us"] / bare[row["tokens"]] for row in rows)
    card.judge(f"{what}: mean time over the bare kernels'", over, high=1.5)
    ratio, tokens = min((row["gather_us"] / row["in_place_us"], row["tokens"]) for row in rows if row["tokens"] >= 16)
    card.judge(f"{what}: lowest ratio to Weft's all-gather and reduce-scatter (at {tokens} tokens)", ratio, low=1)


def judge_deep_ep(run: Programs, card: Scorecard, ranks: int) -> None:
    times = python(run, "gpu", ranks, options=list(map(str, DEEP_EP[ranks])), script="deep_ep_calls.py")
    ratios = [theirs / times[str(tokens)] for tokens, theirs in DEEP_EP[ranks].items()]
    what = f"Experts, {ranks} ranks, through deep_ep"
    card.judge(f"{what}: mean ratio to DeepEP's figures", statistics.geometric_mean(ratios), low=2.5)
    card.judge(f"{what}: lowest ratio to them", min(ratios), low=1)


def experts(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        judge_one_host(run, card, ranks)
        judge_deep_ep(run, card, ranks)

    [row] = rows_of(run, "-n", "8", "--tokens", "128", "--open-calls", "2", "--device", "gpu")
    mebibytes = row["packed_buffer_bytes"] / (1 << 20)
    card.judge("Experts, 8 ranks, 128 tokens, 2 open calls: MiB of a rank's buffer", mebibytes, high=128)

    [row] = rows_of(run, "-n", "8", "--hosts", "2", "--tokens", "128", *run.against_nccl)
    for field, layout in LAYOUTS.items():
        what = f"Experts, 2 × 4 ranks over TCP, 128 tokens, {layout}: ratio to NCCL's all-gather and reduce-scatter"
        card.judge(what, row["peer_us"] / row[field], low=1)
