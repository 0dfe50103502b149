#!/usr/bin/env python3
"""Measure every figure of docs/performance.md, and print each beside its target.

Without --nccl only the CPU is measured. The status is 1 if a target is missed.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

WITH_MPS = [str(Path(__file__).resolve().parents[1] / "tools/with-mps"), "120"]
MEAN_SIZES = [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
FLOOR_RUNS = 3
# MSCCL++ 0.9 is not packaged, so these are its figures from bench/channels.cu, at the better end of each range:
# the round trip in µs, million puts of 64 bytes a second, and GB/s for 128 MiB.
MSCCLPP: dict[str, dict[str, tuple[float, float, float]]] = {
    "H100": {"ipc": (24.7, 0.10, 999), "tcp": (162, 0.02, 2.1)},
    "H200": {"ipc": (28, 0.10, 996), "tcp": (231, 0.04, 0.78)},
}
# The same three as multiples of those, then µs after a pause and MiB of host memory.
PORT_TARGETS = {"ipc": (0.25, 20, 1, 450, 8), "tcp": (0.5, 10, 2.5, 900, 32)}

Result = dict[str, Any]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def size_text(size: int) -> str:
    power = min(int(math.log2(size)) // 10, 3)
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


class Scorecard:
    def __init__(self, build: Path) -> None:
        self.programs = build / "bin"
        self.verdicts: list[str] = []
        self.missed = False

    def judge(self, what: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
        met = low <= value <= high
        self.missed |= not met
        target = f"at least {low:g}" if high == math.inf else f"at most {high:g}"
        self.verdicts.append(f"| {what} | {target} | {value:.2f}{'' if met else ' MISSED'} |")

    def bench(self, *options: str) -> Result:
        result: Result = json.loads(output_of([str(self.programs / "weft"), "bench", "all-reduce", "--json", *options]))
        print(f"\n{result['ranks']} ranks, {result['buffers']} buffers, {result['hardware']}, against {result['peer']}")
        for row in result["rows"]:
            figures = [f"{value:10.2f}" for name, value in row.items() if "us" in name or name == "ratio"]
            print(f"{size_text(row['bytes']):>8}", *figures, flush=True)
        return result

    def judge_ratios(self, what: str, result: Result, mean: float) -> None:
        worst = min(result["rows"], key=lambda row: row["ratio"])
        self.judge(f"{what}: mean ratio", result["mean_ratio"], low=mean)
        self.judge(f"{what}: lowest ratio (at {size_text(worst['bytes'])})", worst["ratio"], low=1)

    def limits(self, device: str) -> dict[str, float]:
        command = [str(self.programs / "bench_limits"), device]
        figures: dict[str, float] = {}
        for line in output_of(WITH_MPS + command if device == "gpu" else command).splitlines():
            name, value = line.split()
            figures[name] = max(figures.get(name, 0), float(value))
        self.judge(f"{device.upper()}: from a kill to the last error, ms", figures["kill_to_error_ms"], high=2000)
        return figures

    def floor(self, ranks: int) -> dict[int, float]:
        """The faster bare kernel that keeps the cap on link traffic, in the median of several runs."""
        mpirun = f"mpirun -n {ranks} --oversubscribe --allow-run-as-root --mca btl ^tcp --mca oob_tcp_if_include lo"
        repeat = ["sh", "-c", f'for _ in $(seq {FLOOR_RUNS}); do "$@" || exit; done', "sh"]
        printed = output_of(WITH_MPS + repeat + mpirun.split() + [str(self.programs / "bench_allreduce_floor")])
        runs: dict[tuple[int, str], list[float]] = {}
        for name, size, time in re.findall(r"ranks (\S+) +(\d+) B +([\d.]+) us", printed):
            if name != "one-shot" or 2 * int(size) * (ranks - 1) <= 2 << 20:
                runs.setdefault((int(size), name), []).append(float(time))
        best = {size: min(statistics.median(runs[key]) for key in runs if key[0] == size) for size in MEAN_SIZES}
        print("bare kernels:", *(f"{time:.2f}" for time in best.values()))
        return best

    def channel_rows(self, device: str) -> tuple[str, dict[tuple[str, str], Result]]:
        result = json.loads(output_of([str(self.programs / "weft"), "bench", "channels", "--json", "--device", device]))
        print(f"\nchannels, {result['hardware']}")
        for row in result["rows"]:
            beside = f", {row['yardstick']} {row['yardstick_value']:.2f}" if "yardstick" in row else ""
            print(f"{row['transport']} {row['name']:28} {row['value']:9.2f} {row['unit']}{beside}", flush=True)
        return result["hardware"], {(row["transport"], row["name"]): row for row in result["rows"]}

    def judge_over_yardstick(self, what: str, row: Result, low: float = -math.inf, high: float = math.inf) -> None:
        self.judge(f"{what}, over {row['yardstick']}", row["value"] / row["yardstick_value"], low, high)

    def cpu_channels(self) -> None:
        rows = self.channel_rows("cpu")[1]
        self.judge_over_yardstick("CPU, tcp: bandwidth", rows["tcp", "port_put"], low=0.9)
        self.judge_over_yardstick("CPU, tcp: 15,000 segments", rows["tcp", "segments"], low=0.7)

    def gpu_channels(self) -> None:
        hardware, rows = self.channel_rows("gpu")
        for name in ("signal_round_trip", "packet_round_trip"):
            self.judge_over_yardstick(f"GPU, ipc: {name}", rows["ipc", name], high=1.1)
        for name in ("put_8_blocks", "put_32_blocks"):
            self.judge_over_yardstick(f"GPU, ipc: {name}", rows["ipc", name], low=0.85)
        self.judge(
            "GPU, tcp: MiB for each further connection", rows["tcp", "host_memory_per_connection"]["value"], high=1
        )

        peer = next((figures for gpu, figures in MSCCLPP.items() if gpu in hardware), None)
        for transport, (time, rate, bandwidth, wake_up, memory) in PORT_TARGETS.items():
            printed = output_of([*WITH_MPS, str(self.programs / "bench_channels"), transport])
            print(f"\nbench/channels.cu, {transport}\n{printed}", end="", flush=True)
            figures = {
                name: float(value) for name, value in re.findall(r"^(.*?) +([\d.]+) \S+(?: of a core)?$", printed, re.M)
            }
            limits = [
                ("port round trip after 1 s idle", -math.inf, wake_up),
                ("host memory after the transfers", -math.inf, memory),
                ("CPU while idle", -math.inf, 5.0),
            ]
            if peer:
                limits += [
                    ("port put+signal round trip", -math.inf, time * peer[transport][0]),
                    ("port 64-byte puts, 256 threads", rate * peer[transport][1], math.inf),
                    ("port 128 MiB put", bandwidth * peer[transport][2], math.inf),
                ]
            for name, low, high in limits:
                self.judge(f"GPU, {transport}: {name}", figures[name], low, high)

    def nic_figures(self, program: str, *arguments: str) -> dict[str, float]:
        printed = output_of([str(self.programs / f"bench_nic_{program}"), *arguments])
        print(f"\nbench_nic_{program}", *arguments, f"\n{printed}", end="", flush=True)
        return {name: float(value) for name, value in re.findall(r"^([^#\s]+) (\S+)$", printed, re.M)}

    def nic_memory(self, device: str) -> None:
        figures = self.nic_figures("memory", device)
        what = f"{device.upper()}, NIC model"
        for name, value in figures.items():
            if name.startswith("kib_per_queue_pair"):
                self.judge(f"{what}: {name}", value, high=256)
        self.judge(f"{what}: dynamic queues for 16 peers, over those for 1", figures["dynamic_queue_growth"], high=1)

    def cpu_nic(self) -> None:
        figures = self.nic_figures("batch")
        for counted, most in (("posts", 1), ("completions", 1), ("allocations", 0)):
            worst = max(value for name, value in figures.items() if name.startswith(counted))
            self.judge(f"CPU, NIC model: {counted} for 64 writes", worst, high=most)
        self.nic_memory("cpu")

    def gpu_nic(self) -> None:
        figures = self.nic_figures("posting", "gpu")
        for connection, name in (("reliable", "burst"), ("dynamic", "burst,connection=dynamic")):
            self.judge(f"GPU, NIC model: million entries posted a second, {connection}", figures[name], low=100)
        self.nic_memory("gpu")

    def cpu(self) -> None:
        self.judge_ratios("CPU, 2 ranks", self.bench("--device", "cpu", "--against", "mpi", "--sizes", "4:256M"), 2)
        sockets = self.limits("cpu")["bootstrap_1024_sockets_per_rank"]
        self.judge("1,024 ranks: sockets for each", sockets, high=math.log2(1024))

    def gpu(self, nccl: str) -> None:
        for ranks in (2, 4, 8):
            common = ["-n", str(ranks), "--device", "gpu", "--against", "nccl", "--nccl", nccl]
            plain = self.bench(*common, "--sizes", "8:1G")
            self.judge_ratios(f"GPU, {ranks} ranks, plain", plain, 2.5)
            extra = plain["host_us"] - plain["empty_launch_host_us"]
            self.judge(f"GPU, {ranks} ranks: host µs over an empty launch", extra, high=1.5)

            registered = self.bench(*common, "--registered", "--sizes", "1K:64M", "--factor", "16")
            self.judge(f"GPU, {ranks} ranks, registered: mean ratio", registered["mean_ratio"], low=2)
            floor = self.floor(ranks)
            over, size = max((row["us"] / floor[row["bytes"]], row["bytes"]) for row in registered["rows"])
            self.judge(f"GPU, {ranks} ranks, registered: worst over bare (at {size_text(size)})", over, high=1.25)
        self.judge("GPU memory for each rank, MiB", self.limits("gpu")["gpu_mib_per_rank"], high=64)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with WEFT_TESTS")
    parser.add_argument("--nccl", help="the file of NCCL 2.32 or later")
    parser.add_argument("--no-cpu", action="store_true", help="measure the GPU alone")
    arguments = parser.parse_args()

    card = Scorecard(arguments.build.resolve())
    print("Columns: Weft's µs, [without a graph,] the peer's µs, the ratio[, the peer without a graph].")
    if not arguments.no_cpu:
        card.cpu()
        card.cpu_channels()
        card.cpu_nic()
    if arguments.nccl:
        card.gpu(arguments.nccl)
        card.gpu_channels()
        card.gpu_nic()
    print("\n| what | target | measured |\n|---|---|---|", *card.verdicts, sep="\n")
    return int(card.missed)


if __name__ == "__main__":
    sys.exit(main())
