"""Runs the programs of a build, and reads what they print."""

import json
import math
import subprocess
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parents[1]
WITH_MPS = [str(BENCH.parent / "tools/with-mps"), "120"]
MEAN_SIZES = [1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20]
MEAN_SWEEP = ["--sizes", "1K:64M", "--factor", "16"]

Result = dict[str, Any]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def size_text(size: int) -> str:
    power = min(int(math.log2(max(size, 1))) // 10, 3)
    return f"{size >> 10 * power} {('B', 'KiB', 'MiB', 'GiB')[power]}"


class Programs:
    def __init__(self, build: Path, nccl: str, gpu_ranks: list[int], baseline: Path | None) -> None:
        self.build = build
        self.bin = build / "bin"
        self.against_nccl = ["--device", "gpu", "--against", "nccl", "--nccl", nccl]
        self.against_default_nccl = [*self.against_nccl, "--nccl-default"]
        self.nccl = nccl
        self.baseline = baseline
        self.gpu_ranks = gpu_ranks

    def results_of(self, *arguments: str) -> list[Result]:
        printed = json.loads(output_of([str(self.bin / "weft"), "bench", *arguments, "--json"]))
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

    def figures_of(self, device: str, *command: object) -> dict[str, float]:
        """The highest value of each name, from lines of "NAME VALUE"."""
        figures: dict[str, float] = {}
        for line in output_of((WITH_MPS if device == "gpu" else []) + list(map(str, command))).splitlines():
            name, value = line.split()
            figures[name] = max(figures.get(name, -math.inf), float(value))
        return figures

    def limits(self, device: str, *words: str) -> dict[str, float]:
        return self.figures_of(device, self.bin / "bench_limits", device, *words)

    def run_bare(self, program: str, ranks: int, runs: int, *arguments: str) -> str:
        mpirun = f"mpirun -n {ranks} --oversubscribe --allow-run-as-root --mca btl ^tcp --mca oob_tcp_if_include lo"
        repeat = ["sh", "-c", f'for _ in $(seq {runs}); do "$@" || exit; done', "sh"]
        return output_of(WITH_MPS + repeat + mpirun.split() + [str(self.bin / program), *arguments])
