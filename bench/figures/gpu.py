"""Collectives on a GPU, beside NCCL and bare kernels."""

import json
import os
import re
import statistics
import subprocess
import sys

from .programs import BENCH, MEAN_SIZES, MEAN_SWEEP, Programs, Result, output_of, size_text
from .scorecard import Scorecard

FLOOR_RUNS = 3
BARE_LINE = r"ranks (\S+) +(\d+) B +([\d.]+) us"
# The mean ratio to NCCL that each collective must reach, and the lowest at any size.
NCCL_MEANS = {"all-reduce": 2.5, "all-gather": 2, "reduce-scatter": 2, "all-to-all": 2}
NCCL_MEANS |= {"broadcast": 1.3, "reduce": 1.3, "send-recv": 1.3}
NCCL_LOWEST = 1 / 1.05
# By ranks: the all-reduce's mean ratio to NCCL at its best, and to sockets where ranks have no peer access.
BEST_MEANS = {2: 2.7, 4: 3.2, 8: 3.2}
HOST_MEMORY_MEANS = {2: 2, 4: 3}
HOSTS_MEANS = {"all-reduce": 2, "all-gather": 1.5, "reduce-scatter": 1.5}


def keeps_cap(kernel: str, size: int, ranks: int) -> bool:
    """Whether a bare kernel stays within Weft's cap on link traffic."""
    return kernel != "one-shot" or 2 * size * (ranks - 1) <= 2 << 20


def floor_of(run: Programs, ranks: int) -> dict[int, float]:
    """The faster bare kernel that keeps the cap on link traffic, in the median of several runs."""
    printed = run.run_bare("bench_allreduce_floor", ranks, FLOOR_RUNS)
    runs: dict[tuple[int, str], list[float]] = {}
    for name, size, time in re.findall(BARE_LINE, printed):
        if keeps_cap(name, int(size), ranks):
            runs.setdefault((int(size), name), []).append(float(time))
    best = {size: min(statistics.median(runs[key]) for key in runs if key[0] == size) for size in MEAN_SIZES}
    print("bare kernels:", *(f"{time:.2f}" for time in best.values()))
    return best


def gpu_all_reduce(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        common = ["-n", str(ranks), *run.against_default_nccl]
        plain = run.bench(*common, "--sizes", "8:1G")
        card.judge_ratios(f"GPU, {ranks} ranks, plain", plain, 2.7 if ranks == 2 else 3)
        extra = plain["host_us"] - plain["empty_launch_host_us"]
        card.judge(f"GPU, {ranks} ranks: host µs over an empty launch", extra, high=1.5)

        registered = run.bench(*common, "--registered", *MEAN_SWEEP)
        card.judge(f"GPU, {ranks} ranks, registered: mean ratio", registered["mean_ratio"], low=2)
        floor = floor_of(run, ranks)
        # Above that the bare kernels write to their peers' outputs, which Weft may not.
        alike = [row for row in registered["rows"] if row["bytes"] <= 256 << 10]
        over, size = max((row["us"] / floor[row["bytes"]], row["bytes"]) for row in alike)
        card.judge(f"GPU, {ranks} ranks, registered: worst over bare (at {size_text(size)})", over, high=1.15)
    memory = run.limits("gpu")
    card.judge("GPU memory for each rank, MiB", memory["gpu_mib_per_rank"], high=64)
    card.judge("GPU memory of a suspended team, MiB", memory["gpu_mib_suspended_further"], high=4)


def gpu_best(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        result = run.bench("-n", str(ranks), *run.against_nccl, *MEAN_SWEEP)
        what = f"GPU, {ranks} ranks, over NCCL at its best"
        card.judge(f"{what}: mean ratio", result["mean_ratio"], low=BEST_MEANS[ranks])
        card.judge(f"{what}: ratio at 64 MiB", result["rows"][-1]["ratio"], low=1.7)


def gpu_types(run: Programs, card: Scorecard) -> None:
    options = ["-n", "4", "--sizes", "16M", "--types", "all", "--operations", "all"]
    print("\nall-reduce of 16 MiB on 4 ranks: µs of Weft and of NCCL at its best, and the ratio")
    ratios: dict[str, list[tuple[float, str]]] = {}
    for result in run.results_of("all-reduce", *run.against_nccl, *options):
        row = result["rows"][0]
        print("{type:11} {operation:18}".format(**result), "{us:8.1f} {peer_us:8.1f} {ratio:6.2f}".format(**row))
        ratios.setdefault(result["operation"], []).append((row["ratio"], result["type"]))
    for operation, by_type in ratios.items():
        ratio, name = min(by_type)
        card.judge(f"GPU, 4 ranks, {operation} of 16 MiB: lowest ratio (for {name})", ratio, low=1)


def gpu_matmul(run: Programs, card: Scorecard) -> None:
    options = ["--beside-matmul", "--sizes", "1K:64M", "--factor", "4"]
    print("\nA matrix product beside a waiting all-reduce: µs alone, and its slowdown by Weft and by NCCL")
    for row in run.results_of("all-reduce", *run.against_nccl, *options)[0]["rows"]:
        size, ours, theirs = size_text(row["bytes"]), row["slowdown"], row["peer_slowdown"]
        print(f"{size:>8} {row['matmul_us']:10.1f} {ours:6.2f} {theirs:6.2f}", flush=True)
        card.judge(f"GPU, a product beside an all-reduce of {size}: over beside NCCL's", ours / theirs, high=1.05)


def times_over_sockets(run: Programs, ranks: int) -> list[float]:
    """Without peer access, from the baseline's command or else from this build's sockets."""
    command = ["env", "WEFT_PEER_MAPPING=off"]
    command += [str(run.baseline)] if run.baseline else ["WEFT_SHARED_MEMORY=off", str(run.bin / "weft")]
    command += ["bench", "all-reduce", "--json", "--device", "gpu", "-n", str(ranks), *MEAN_SWEEP]
    return [row["us"] for row in json.loads(output_of(command))["rows"]]


def gpu_host_memory(run: Programs, card: Scorecard) -> None:
    for ranks in (ranks for ranks in run.gpu_ranks if ranks in HOST_MEMORY_MEANS):
        result = run.bench("--device", "gpu", "-n", str(ranks), "--no-peer-access", *MEAN_SWEEP)
        ours = [row["us"] for row in result["rows"]]
        what = f"GPU, {ranks} ranks without peer access"

        sockets, name = times_over_sockets(run, ranks), "the baseline" if run.baseline else "this build's sockets"
        print(f"{name}:", *(f"{time:.2f}" for time in sockets), flush=True)
        ratio = statistics.geometric_mean(sockets) / statistics.geometric_mean(ours)
        card.judge(f"{what}: mean ratio to {name}", ratio, low=HOST_MEMORY_MEANS[ranks])

        printed = run.run_bare("bench_allreduce_floor", ranks, 1, "host")
        print(printed, end="", flush=True)
        runs = {(name, int(size)): float(time) for name, size, time in re.findall(BARE_LINE, printed)}
        copies = runs.pop(("copies", MEAN_SIZES[-1]))
        bare = [min(runs[key] for key in runs if key[1] == size and keeps_cap(*key, ranks)) for size in MEAN_SIZES]
        for size, time, floor in zip(MEAN_SIZES, ours, bare, strict=True):
            card.judge(f"{what}: time over the bare kernels' at {size_text(size)}", time / floor, high=1.3)

        # All ranks share the link. Each writes the size to it, and reads 2 (ranks - 1) / ranks of the size.
        rate = (3 * ranks - 2) * MEAN_SIZES[-1] / copies / 1e3
        card.judge(f"{what}, 64 MiB: share of the {rate:.1f} GB/s of bare copies", copies / ours[-1], low=0.85)


def gpu_hosts(run: Programs, card: Scorecard, hosts: int, ranks_on_each: int) -> None:
    stream = run.figures_of("cpu", sys.executable, BENCH / "loopback.py")
    print(f"\nA plain loopback stream carries {stream['gb_per_s']:.2f} GB/s.")
    layout = ["-n", str(hosts * ranks_on_each), "--hosts", str(hosts)]
    for result in run.sweep(list(HOSTS_MEANS), *layout, *run.against_nccl, *MEAN_SWEEP):
        name = result["collective"]
        card.judge_ratios(f"GPU, {hosts} × {ranks_on_each} ranks over TCP, {name}", result, HOSTS_MEANS[name])


def gpu_collectives(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        options = ["-n", str(ranks), "--interface", "nccl", "--sizes", "4:1G", "--factor", "4"]
        results = run.sweep(list(NCCL_MEANS), *run.against_default_nccl, *options)
        for result in results:
            name = result["collective"]
            card.judge_ratios(f"GPU, {ranks} ranks, {name}", result, NCCL_MEANS[name], NCCL_LOWEST)
        missed = [result for result in results[1:] if result["mean_ratio"] < NCCL_MEANS[result["collective"]]]
        if missed:
            judge_beside_bare(run, card, ranks, missed)
        if ranks == 8:
            judge_start(card, results[0])


def judge_beside_bare(run: Programs, card: Scorecard, ranks: int, results: list[Result]) -> None:
    """Where the bare kernels miss a mean too, Weft must come near them."""
    printed = run.run_bare("bench_collectives_floor", ranks, 1)
    print(f"\n{printed}", end="", flush=True)
    for result in results:
        name = result["collective"]
        rows = [row for row in result["rows"] if row["bytes"] in MEAN_SIZES]
        bare = [
            min(map(float, re.findall(rf"ranks {name} +\S+ +{row['bytes']} B +([\d.]+) us", printed))) for row in rows
        ]
        ratio = statistics.geometric_mean(row["peer_us"] / time for row, time in zip(rows, bare, strict=True))
        if ratio < NCCL_MEANS[name]:
            what = f"GPU, {ranks} ranks, {name}: mean time over the bare kernels', whose ratio is {ratio:.2f}"
            card.judge(what, ratio / result["mean_ratio"], high=1.25)


def judge_start(card: Scorecard, result: Result) -> None:
    for name, unit, most in (("start_ms", "ms", 0.5), ("start_gpu_mib", "MiB", 0.25)):
        ours, theirs = result[name], result[f"peer_{name}"]
        card.judge(f"GPU, starting 8 ranks: {ours:.0f} {unit} over NCCL's {theirs:.0f}", ours / theirs, high=most)


def gpu_proof(run: Programs, card: Scorecard) -> None:
    """Each rank logs its time. The least is that of the last to come, which has waited for nobody."""
    command = [str(run.bin / "weft"), "bench", "all-reduce", "-n", "8", "--device", "gpu", "--sizes", "1K:1K"]
    times = []
    for _ in range(5):
        done = subprocess.run(
            command, check=True, capture_output=True, text=True, env=os.environ | {"WEFT_LOG_LEVEL": "debug"}
        )
        times.append(min(map(float, re.findall(r"proved its mappings in (\S+) s", done.stderr)[:8])))
    card.judge("GPU, starting 8 ranks: ms to prove the mappings", 1000 * statistics.median(times), high=5)


def gpu_tcp(run: Programs, card: Scorecard) -> None:
    result = run.bench(*run.against_default_nccl, "--interface", "nccl", "--tcp", *MEAN_SWEEP)
    card.judge("GPU, 2 ranks, all-reduce over TCP: mean ratio", result["mean_ratio"], low=1.5)
