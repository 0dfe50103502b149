#!/usr/bin/env python3
"""Measure every figure of docs/performance.md, and print each beside its target.

Without --nccl only the CPU is measured. The status is 1 if a target is missed.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

WITH_MPS = [str(Path(__file__).resolve().parents[1] / "tools/with-mps"), "120"]
MEAN_SIZES = [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
FLOOR_RUNS = 3
BARE_LINE = r"ranks (\S+) +(\d+) B +([\d.]+) us"
# The mean ratio to NCCL that each collective must reach, and the lowest at any size.
NCCL_MEANS = {"all-reduce": 2.5, "all-gather": 2, "reduce-scatter": 2, "all-to-all": 2}
NCCL_MEANS |= {"broadcast": 1.3, "reduce": 1.3, "send-recv": 1.3}
NCCL_LOWEST = 1 / 1.05
MPI_MEANS = {"all-reduce": 1.5, "reduce-scatter": 1.5, "reduce": 1.5}
MPI_MEANS |= dict.fromkeys(["all-gather", "all-to-all", "broadcast", "gather", "scatter", "send-recv"], 1)
MEAN_SWEEP = ["--sizes", "1K:64M", "--factor", "16"]
# By ranks: the all-reduce's mean ratio to NCCL at its best, and to sockets where ranks have no peer access.
BEST_MEANS = {2: 2.7, 4: 3.2, 8: 3.2}
HOST_MEMORY_MEANS = {2: 2, 4: 3}
HOSTS_MEANS = {"all-reduce": 2, "all-gather": 1.5, "reduce-scatter": 1.5}
# MSCCL++ 0.9 is not packaged, so these are its figures from bench/channels.cu, at the better end of each range:
# the round trip in µs, million puts of 64 bytes a second, and GB/s for 128 MiB.
MSCCLPP: dict[str, dict[str, tuple[float, float, float]]] = {
    "H100": {"ipc": (24.7, 0.10, 999), "tcp": (162, 0.02, 2.1)},
    "H200": {"ipc": (28, 0.10, 996), "tcp": (231, 0.04, 0.78)},
}
# The same three as multiples of those, then µs after a pause and MiB of host memory.
PORT_TARGETS = {"ipc": (0.25, 20, 1, 450, 8), "tcp": (0.5, 10, 2.5, 900, 32)}
RECOVERY_MS = {"kill_to_error_median_ms": 100, "kill_to_error_ms": 1000, "kill_to_next_sum_ms": 1000}
RECOVERY_MS |= {"freeze_to_error_past_heartbeat_ms": 1000, "cut_to_error_past_heartbeat_ms": 1000}
RECOVERY_MS |= {"abort_returns_ms": 100, "abort_to_error_ms": 1000}

Result = dict[str, Any]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def as_nccl_needs(ranks: int) -> list[str]:
    return ["NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_SOCKET_IFNAME=lo", f"NCCL_MAX_CTAS={128 // ranks}"]


def keeps_cap(kernel: str, size: int, ranks: int) -> bool:
    """Whether a bare kernel stays within Weft's cap on link traffic."""
    return kernel != "one-shot" or 2 * size * (ranks - 1) <= 2 << 20


def size_text(size: int) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 3)
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


class Scorecard:
    def __init__(self, build: Path, nccl: str, gpu_ranks: list[int], baseline: Path | None) -> None:
        self.programs = build / "bin"
        self.against_nccl = ["--device", "gpu", "--against", "nccl", "--nccl", nccl]
        self.against_default_nccl = [*self.against_nccl, "--nccl-default"]
        self.nccl = nccl
        self.baseline = baseline
        self.gpu_ranks = gpu_ranks
        self.verdicts: list[str] = []
        self.missed = False

    def judge(self, what: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
        met = low <= value <= high
        self.missed |= not met
        target = f"at least {low:.4g}" if high == math.inf else f"at most {high:g}"
        self.verdicts.append(f"| {what} | {target} | {value:.2f}{'' if met else ' MISSED'} |")

    def results_of(self, *arguments: str) -> list[Result]:
        printed = json.loads(output_of([str(self.programs / "weft"), "bench", *arguments, "--json"]))
        return printed if isinstance(printed, list) else [printed]

    def sweep(self, collectives: list[str], *options: str) -> list[Result]:
        results = self.results_of(*collectives, *options)
        for result in results:
            heading = "\n{collective}, {ranks} ranks on {hosts} hosts, {buffers} buffers, {hardware}, against {peer}"
            print(heading.format(**result))
            for row in result["rows"]:
                figures = [f"{value:10.2f}" for name, value in row.items() if "us" in name or name == "ratio"]
                print(f"{size_text(row['bytes']):>8}", *figures, row.get("peer_protocol", ""), flush=True)
        return results

    def bench(self, *options: str) -> Result:
        return self.sweep(["all-reduce"], *options)[0]

    def judge_ratios(self, what: str, result: Result, mean: float, lowest: float = 1) -> None:
        worst = min(result["rows"], key=lambda row: row["ratio"])
        self.judge(f"{what}: mean ratio", result["mean_ratio"], low=mean)
        self.judge(f"{what}: lowest ratio (at {size_text(worst['bytes'])})", worst["ratio"], low=lowest)

    def figures_of(self, device: str, *command: object) -> dict[str, float]:
        """The highest value of each name, from lines of "NAME VALUE"."""
        figures: dict[str, float] = {}
        for line in output_of((WITH_MPS if device == "gpu" else []) + list(map(str, command))).splitlines():
            name, value = line.split()
            figures[name] = max(figures.get(name, -math.inf), float(value))
        return figures

    def limits(self, device: str, *words: str) -> dict[str, float]:
        return self.figures_of(device, self.programs / "bench_limits", device, *words)

    def recovery(self, device: str) -> None:
        script = Path(__file__).with_name("recovery.py")
        for name, value in self.figures_of(device, sys.executable, "-B", script, self.programs.parent, device).items():
            self.judge(f"{device.upper()}: {name}", value, high=RECOVERY_MS[name])

    def endurance(self, device: str) -> None:
        for name, value in self.limits(device, "endurance").items():
            self.judge(f"{device.upper()}: gain over many {name}", value, high=2 if name.endswith("mib") else 0)

    def cpu_shmem(self) -> None:
        oshrun = "oshrun -n 2 --oversubscribe --bind-to core --allow-run-as-root --mca oob_tcp_if_include lo"
        oshrun += " -x UCX_TLS=sm,self --mca memory ^patcher"
        with tempfile.TemporaryDirectory() as folder:
            theirs = Path(folder, "shmem")
            output_of(["oshcc", "-O3", str(Path(__file__).with_name("shmem.c")), "-o", str(theirs)])
            programs = [self.programs / "bench_shmem", theirs]
            runs = [[self.figures_of("cpu", *oshrun.split(), each) for each in programs] for _ in range(5)]
        print("\nOpenSHMEM, ns of Weft and of Open MPI")
        for name in runs[0][0]:
            own, peer = (statistics.median(run[index][name] for run in runs) for index in (0, 1))
            print(f"{name:24} {own:10.1f} {peer:10.1f}")
            self.judge(f"CPU, OpenSHMEM, {name}: ratio", peer / own, low=1)

    def gpu_heap(self) -> None:
        two_ranks = [self.programs / "weft", "run", "-n", 2, "--"]
        figures = self.figures_of("gpu", *two_ranks, self.programs / "bench_heap_signal")
        stencil = ["env", *as_nccl_needs(2), self.programs / "example_stencil", self.nccl]
        figures |= self.figures_of("gpu", *two_ranks, *stencil)
        print("", *(f"{name:24} {value:8.2f} µs" for name, value in figures.items()), sep="\n")
        for name, value in figures.items():
            kind, _, size = name.partition("_")
            if kind == "heap":
                self.judge(
                    f"GPU, put and signal of {size}, over a memory channel",
                    value / figures[f"channel_{size}"],
                    high=1.05,
                )
            if kind == "nccl":
                self.judge(f"GPU, stencil on tiles of {size}: ratio", value / figures[f"weft_{size}"], low=2)

    def python(self, device: str, ranks: int, *settings: str, options: Sequence[str] = ()) -> dict[str, float]:
        local = [f"PYTHONPATH={self.programs.parent}/python", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        program = ["--nproc-per-node", ranks, Path(__file__).with_name("pytorch.py"), device, *options]
        figures = self.figures_of(device, "env", *local, "WEFT_SOCKET_IFNAME==lo", *settings, *torchrun, *program)
        print("", *(f"{name:28} {value:10.2f}" for name, value in figures.items()), sep="\n")
        return figures

    def cpu_python(self) -> None:
        figures = self.python("cpu", 2)
        native = self.bench("--device", "cpu", "--sizes", "1K")["rows"][0]["us"]
        for library in ("numpy", "torch"):
            self.judge(f"a call from Python on {library}: µs over C++", figures[f"call_{library}"] - native, high=2)
        ratios = [figures[f"peer_all_reduce_{size}"] / figures[f"weft_all_reduce_{size}"] for size in MEAN_SIZES]
        self.judge("CPU, dist.all_reduce: mean ratio to gloo", statistics.geometric_mean(ratios), low=3)
        self.judge("CPU, dist.all_reduce of 1 KiB: µs", figures["weft_all_reduce_1024"], high=10)
        with tempfile.TemporaryDirectory() as cache:
            loading = "import time, weft.torch as w; t = time.time(); w._build.load(); print('s', time.time() - t)"
            variables = [f"PYTHONPATH={self.programs.parent}/python", f"TORCH_EXTENSIONS_DIR={cache}"]
            for use, most in (("first", 90), ("later", 0.1)):
                seconds = self.figures_of(
                    "cpu", "env", *variables, "taskset", "-c", "0,1", sys.executable, "-c", loading
                )
                self.judge(f"loading the PyTorch backend on two cores, {use} use: s", seconds["s"], high=most)

    def gpu_python(self) -> None:
        for ranks in self.gpu_ranks:
            figures = self.python("gpu", ranks, f"LD_PRELOAD={self.nccl}", *as_nccl_needs(ranks))
            for name in (name.removeprefix("weft_") for name in figures if name.startswith("weft_")):
                self.judge(f"GPU, {ranks} ranks, {name}: ratio", figures[f"peer_{name}"] / figures[f"weft_{name}"], 1)
            self.judge(f"GPU, {ranks} ranks, MiB after messages with all", figures["mib_with_messages"], high=128)
            native = self.bench("--device", "gpu", "-n", str(ranks), "--sizes", "1K")["rows"][0]["us_without_graph"]
            self.judge(f"GPU, {ranks} ranks, a call from Python: µs over C++", figures["call_torch"] - native, high=2)

    def run_bare(self, program: str, ranks: int, runs: int, *arguments: str) -> str:
        mpirun = f"mpirun -n {ranks} --oversubscribe --allow-run-as-root --mca btl ^tcp --mca oob_tcp_if_include lo"
        repeat = ["sh", "-c", f'for _ in $(seq {runs}); do "$@" || exit; done', "sh"]
        return output_of(WITH_MPS + repeat + mpirun.split() + [str(self.programs / program), *arguments])

    def floor(self, ranks: int) -> dict[int, float]:
        """The faster bare kernel that keeps the cap on link traffic, in the median of several runs."""
        printed = self.run_bare("bench_allreduce_floor", ranks, FLOOR_RUNS)
        runs: dict[tuple[int, str], list[float]] = {}
        for name, size, time in re.findall(BARE_LINE, printed):
            if keeps_cap(name, int(size), ranks):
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

    def cpu_simulation(self) -> None:
        figures = self.figures_of("cpu", self.programs / "bench_simulate")
        for name, value in figures.items():
            if name.endswith(",over_least"):
                self.judge(f"Predicted, 1 GB, {name}", value, high=1.15)
            elif name.endswith(",default_kib"):
                off = abs(value - figures[name.replace("default", "best")])
                self.judge(f"Predicted, {name}: distance from the best", off, high=0)

    def cpu_all_reduce(self) -> None:
        self.judge_ratios("CPU, 2 ranks", self.bench("--device", "cpu", "--against", "mpi", "--sizes", "4:256M"), 2)
        sockets = self.limits("cpu")["bootstrap_1024_sockets_per_rank"]
        self.judge("1,024 ranks: sockets for each", sockets, high=math.log2(1024))

    def cpu_collectives(self) -> None:
        for result in self.sweep(list(MPI_MEANS), "--device", "cpu", "--against", "mpi", *MEAN_SWEEP):
            name = result["collective"]
            self.judge(f"CPU, 2 ranks, {name}: mean ratio", result["mean_ratio"], low=MPI_MEANS[name])

    def cpu_tcp(self) -> None:
        result = self.bench("--device", "cpu", "--against", "mpi", "--tcp", *MEAN_SWEEP)
        self.judge("CPU, 2 ranks, all-reduce over TCP: mean ratio", result["mean_ratio"], low=1.2)

    def gpu_collectives(self) -> None:
        for ranks in self.gpu_ranks:
            options = ["-n", str(ranks), "--interface", "nccl", "--sizes", "4:1G", "--factor", "4"]
            results = self.sweep(list(NCCL_MEANS), *self.against_default_nccl, *options)
            for result in results:
                name = result["collective"]
                self.judge_ratios(f"GPU, {ranks} ranks, {name}", result, NCCL_MEANS[name], NCCL_LOWEST)
            missed = [result for result in results[1:] if result["mean_ratio"] < NCCL_MEANS[result["collective"]]]
            if missed:
                self.judge_beside_bare(ranks, missed)
            if ranks == 8:
                self.judge_start(results[0])

    def judge_beside_bare(self, ranks: int, results: list[Result]) -> None:
        """Where the bare kernels miss a mean too, Weft must come near them."""
        printed = self.run_bare("bench_collectives_floor", ranks, 1)
        print(f"\n{printed}", end="", flush=True)
        for result in results:
            name = result["collective"]
            rows = [row for row in result["rows"] if row["bytes"] in MEAN_SIZES]
            bare = [
                min(map(float, re.findall(rf"ranks {name} +\S+ +{row['bytes']} B +([\d.]+) us", printed)))
                for row in rows
            ]
            ratio = statistics.geometric_mean(row["peer_us"] / time for row, time in zip(rows, bare, strict=True))
            if ratio < NCCL_MEANS[name]:
                what = f"GPU, {ranks} ranks, {name}: mean time over the bare kernels', whose ratio is {ratio:.2f}"
                self.judge(what, ratio / result["mean_ratio"], high=1.25)

    def judge_start(self, result: Result) -> None:
        for name, unit, most in (("start_ms", "ms", 0.5), ("start_gpu_mib", "MiB", 0.25)):
            ours, theirs = result[name], result[f"peer_{name}"]
            self.judge(f"GPU, starting 8 ranks: {ours:.0f} {unit} over NCCL's {theirs:.0f}", ours / theirs, high=most)

    def gpu_proof(self) -> None:
        """Each rank logs its time. The least is that of the last to come, which has waited for nobody."""
        command = [str(self.programs / "weft"), "bench", "all-reduce", "-n", "8", "--device", "gpu", "--sizes", "1K:1K"]
        times = []
        for _ in range(5):
            run = subprocess.run(
                command, check=True, capture_output=True, text=True, env=os.environ | {"WEFT_LOG_LEVEL": "debug"}
            )
            times.append(min(map(float, re.findall(r"proved its mappings in (\S+) s", run.stderr)[:8])))
        self.judge("GPU, starting 8 ranks: ms to prove the mappings", 1000 * statistics.median(times), high=5)

    def gpu_tcp(self) -> None:
        result = self.bench(*self.against_default_nccl, "--interface", "nccl", "--tcp", *MEAN_SWEEP)
        self.judge("GPU, 2 ranks, all-reduce over TCP: mean ratio", result["mean_ratio"], low=1.5)

    def gpu_all_reduce(self) -> None:
        for ranks in self.gpu_ranks:
            common = ["-n", str(ranks), *self.against_default_nccl]
            plain = self.bench(*common, "--sizes", "8:1G")
            self.judge_ratios(f"GPU, {ranks} ranks, plain", plain, 2.7 if ranks == 2 else 3)
            extra = plain["host_us"] - plain["empty_launch_host_us"]
            self.judge(f"GPU, {ranks} ranks: host µs over an empty launch", extra, high=1.5)

            registered = self.bench(*common, "--registered", *MEAN_SWEEP)
            self.judge(f"GPU, {ranks} ranks, registered: mean ratio", registered["mean_ratio"], low=2)
            floor = self.floor(ranks)
            # Above that the bare kernels write to their peers' outputs, which Weft may not.
            alike = [row for row in registered["rows"] if row["bytes"] <= 256 << 10]
            over, size = max((row["us"] / floor[row["bytes"]], row["bytes"]) for row in alike)
            self.judge(f"GPU, {ranks} ranks, registered: worst over bare (at {size_text(size)})", over, high=1.15)
        memory = self.limits("gpu")
        self.judge("GPU memory for each rank, MiB", memory["gpu_mib_per_rank"], high=64)
        self.judge("GPU memory of a suspended team, MiB", memory["gpu_mib_suspended_further"], high=4)

    def gpu_best(self) -> None:
        for ranks in self.gpu_ranks:
            result = self.bench("-n", str(ranks), *self.against_nccl, *MEAN_SWEEP)
            what = f"GPU, {ranks} ranks, over NCCL at its best"
            self.judge(f"{what}: mean ratio", result["mean_ratio"], low=BEST_MEANS[ranks])
            self.judge(f"{what}: ratio at 64 MiB", result["rows"][-1]["ratio"], low=1.7)

    def gpu_matmul(self) -> None:
        options = ["--beside-matmul", "--sizes", "1K:64M", "--factor", "4"]
        print("\nA matrix product beside a waiting all-reduce: µs alone, and its slowdown by Weft and by NCCL")
        for row in self.results_of("all-reduce", *self.against_nccl, *options)[0]["rows"]:
            size, ours, theirs = size_text(row["bytes"]), row["slowdown"], row["peer_slowdown"]
            print(f"{size:>8} {row['matmul_us']:10.1f} {ours:6.2f} {theirs:6.2f}", flush=True)
            self.judge(f"GPU, a product beside an all-reduce of {size}: over beside NCCL's", ours / theirs, high=1.05)

    def gpu_types(self) -> None:
        options = ["-n", "4", "--sizes", "16M", "--types", "all", "--operations", "all"]
        print("\nall-reduce of 16 MiB on 4 ranks: µs of Weft and of NCCL at its best, and the ratio")
        ratios: dict[str, list[tuple[float, str]]] = {}
        for result in self.results_of("all-reduce", *self.against_nccl, *options):
            row = result["rows"][0]
            print("{type:11} {operation:18}".format(**result), "{us:8.1f} {peer_us:8.1f} {ratio:6.2f}".format(**row))
            ratios.setdefault(result["operation"], []).append((row["ratio"], result["type"]))
        for operation, by_type in ratios.items():
            ratio, name = min(by_type)
            self.judge(f"GPU, 4 ranks, {operation} of 16 MiB: lowest ratio (for {name})", ratio, low=1)

    def gpu_hosts(self, hosts: int, ranks_on_each: int) -> None:
        stream = self.figures_of("cpu", sys.executable, Path(__file__).with_name("loopback.py"))
        print(f"\nA plain loopback stream carries {stream['gb_per_s']:.2f} GB/s.")
        layout = ["-n", str(hosts * ranks_on_each), "--hosts", str(hosts)]
        for result in self.sweep(list(HOSTS_MEANS), *layout, *self.against_nccl, *MEAN_SWEEP):
            name = result["collective"]
            self.judge_ratios(f"GPU, {hosts} × {ranks_on_each} ranks over TCP, {name}", result, HOSTS_MEANS[name])

    def times_over_sockets(self, ranks: int) -> list[float]:
        """Without peer access, from the baseline's command or else from this build's sockets."""
        command = ["env", "WEFT_PEER_MAPPING=off"]
        command += [str(self.baseline)] if self.baseline else ["WEFT_SHARED_MEMORY=off", str(self.programs / "weft")]
        command += ["bench", "all-reduce", "--json", "--device", "gpu", "-n", str(ranks), *MEAN_SWEEP]
        return [row["us"] for row in json.loads(output_of(command))["rows"]]

    def gpu_host_memory(self) -> None:
        for ranks in (ranks for ranks in self.gpu_ranks if ranks in HOST_MEMORY_MEANS):
            result = self.bench("--device", "gpu", "-n", str(ranks), "--no-peer-access", *MEAN_SWEEP)
            ours = [row["us"] for row in result["rows"]]
            what = f"GPU, {ranks} ranks without peer access"

            sockets, name = self.times_over_sockets(ranks), "the baseline" if self.baseline else "this build's sockets"
            print(f"{name}:", *(f"{time:.2f}" for time in sockets), flush=True)
            ratio = statistics.geometric_mean(sockets) / statistics.geometric_mean(ours)
            self.judge(f"{what}: mean ratio to {name}", ratio, low=HOST_MEMORY_MEANS[ranks])

            printed = self.run_bare("bench_allreduce_floor", ranks, 1, "host")
            print(printed, end="", flush=True)
            runs = {(name, int(size)): float(time) for name, size, time in re.findall(BARE_LINE, printed)}
            copies = runs.pop(("copies", MEAN_SIZES[-1]))
            bare = [min(runs[key] for key in runs if key[1] == size and keeps_cap(*key, ranks)) for size in MEAN_SIZES]
            for size, time, floor in zip(MEAN_SIZES, ours, bare, strict=True):
                self.judge(f"{what}: time over the bare kernels' at {size_text(size)}", time / floor, high=1.3)

            # All ranks share the link. Each writes the size to it, and reads 2 (ranks - 1) / ranks of the size.
            rate = (3 * ranks - 2) * MEAN_SIZES[-1] / copies / 1e3
            self.judge(f"{what}, 64 MiB: share of the {rate:.1f} GB/s of bare copies", copies / ours[-1], low=0.85)

    def gpu_fsdp(self, hosts: int) -> None:
        """NCCL gets half its usual blocks. With all of them the step hangs, on ranks that share a GPU."""
        options = ["--fsdp", "--hosts", str(hosts)]
        figures = self.python("gpu", 4, f"LD_PRELOAD={self.nccl}", *as_nccl_needs(8), options=options)
        ratio = figures["peer_fsdp"] / figures["weft_fsdp"]
        self.judge(f"GPU, a step of FSDP 2 on {hosts} × {4 // hosts} ranks: ratio", ratio, low=1)


GROUPS: dict[str, Callable[[Scorecard], None]] = {
    "cpu-all-reduce": Scorecard.cpu_all_reduce,
    "cpu-collectives": Scorecard.cpu_collectives,
    "cpu-simulation": Scorecard.cpu_simulation,
    "cpu-tcp": Scorecard.cpu_tcp,
    "cpu-channels": Scorecard.cpu_channels,
    "cpu-nic": Scorecard.cpu_nic,
    "cpu-shmem": Scorecard.cpu_shmem,
    "cpu-python": Scorecard.cpu_python,
    "cpu-recovery": lambda card: card.recovery("cpu"),
    "cpu-endurance": lambda card: card.endurance("cpu"),
    "gpu-all-reduce": Scorecard.gpu_all_reduce,
    "gpu-best": Scorecard.gpu_best,
    "gpu-types": Scorecard.gpu_types,
    "gpu-matmul": Scorecard.gpu_matmul,
    "gpu-host-memory": Scorecard.gpu_host_memory,
    "gpu-hosts-2x2": lambda card: card.gpu_hosts(2, 2),
    "gpu-hosts-3x2": lambda card: card.gpu_hosts(3, 2),
    "gpu-hosts-2x4": lambda card: card.gpu_hosts(2, 4),
    "gpu-collectives": Scorecard.gpu_collectives,
    "gpu-proof": Scorecard.gpu_proof,
    "gpu-tcp": Scorecard.gpu_tcp,
    "gpu-channels": Scorecard.gpu_channels,
    "gpu-nic": Scorecard.gpu_nic,
    "gpu-heap": Scorecard.gpu_heap,
    "gpu-python": Scorecard.gpu_python,
    "gpu-fsdp-1x4": lambda card: card.gpu_fsdp(1),
    "gpu-fsdp-2x2": lambda card: card.gpu_fsdp(2),
    "gpu-recovery": lambda card: card.recovery("gpu"),
    "gpu-endurance": lambda card: card.endurance("gpu"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with WEFT_TESTS")
    parser.add_argument("--nccl", help="the file of NCCL 2.32 or later")
    parser.add_argument("--no-cpu", action="store_true", help="measure the GPU alone")
    parser.add_argument("--only", nargs="+", choices=GROUPS, help="measure only these groups of rows")
    parser.add_argument("--gpu-ranks", nargs="+", type=int, choices=(2, 4, 8), default=[2, 4, 8])
    parser.add_argument("--baseline", type=Path, help="the weft command of commit e745b43, for gpu-host-memory")
    arguments = parser.parse_args()
    wanted = {"cpu": not arguments.no_cpu, "gpu": arguments.nccl is not None}
    groups = [group for group in arguments.only or GROUPS if wanted[group[:3]]]
    if not groups or groups != (arguments.only or groups):
        parser.error("a group for the GPU needs --nccl, and one for the CPU does not go with --no-cpu")

    os.environ["WEFT_TUNING"] = "none"
    card = Scorecard(arguments.build.resolve(), arguments.nccl or "", arguments.gpu_ranks, arguments.baseline)
    print("Columns: Weft's µs, [without a graph,] the peer's µs, the ratio[, the peer without a graph].")
    for group in groups:
        try:
            GROUPS[group](card)
        except subprocess.CalledProcessError as error:
            card.missed = True
            card.verdicts.append(f"| {group} | to run | status {error.returncode} MISSED |")
    print("\n| what | target | measured |\n|---|---|---|", *card.verdicts, sep="\n")
    return int(card.missed)


if __name__ == "__main__":
    sys.exit(main())
