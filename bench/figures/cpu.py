"""Collectives on the CPU, beside Open MPI and in simulation."""

import math

from .programs import MEAN_SWEEP, Programs
from .scorecard import Scorecard

MPI_MEANS = {"all-reduce": 1.5, "reduce-scatter": 1.5, "reduce": 1.5}
MPI_MEANS |= dict.fromkeys(["all-gather", "all-to-all", "broadcast", "gather", "scatter", "send-recv"], 1)


def cpu_all_reduce(run: Programs, card: Scorecard) -> None:
    card.judge_ratios("CPU, 2 ranks", run.bench("--device", "cpu", "--against", "mpi", "--sizes", "4:256M"), 2)
    sockets = run.limits("cpu")["bootstrap_1024_sockets_per_rank"]
    card.judge("1,024 ranks: sockets for each", sockets, high=math.log2(1024))


def cpu_collectives(run: Programs, card: Scorecard) -> None:
    for result in run.sweep(list(MPI_MEANS), "--device", "cpu", "--against", "mpi", *MEAN_SWEEP):
        name = result["collective"]
        card.judge(f"CPU, 2 ranks, {name}: mean ratio", result["mean_ratio"], low=MPI_MEANS[name])


def cpu_simulation(run: Programs, card: Scorecard) -> None:
    figures = run.figures_of("cpu", run.bin / "bench_simulate")
    for name, value in figures.items():
        if name.endswith(",over_least"):
            card.judge(f"Predicted, 1 GB, {name}", value, high=1.15)
        elif name.endswith(",default_kib"):
            off = abs(value - figures[name.replace("default", "best")])
            card.judge(f"Predicted, {name}: distance from the best", off, high=0)


def cpu_tcp(run: Programs, card: Scorecard) -> None:
    result = run.bench("--device", "cpu", "--against", "mpi", "--tcp", *MEAN_SWEEP)
    card.judge("CPU, 2 ranks, all-reduce over TCP: mean ratio", result["mean_ratio"], low=1.2)
