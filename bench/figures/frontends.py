"""OpenSHMEM, the heap, Python and PyTorch."""

import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .programs import BENCH, MEAN_SIZES, Programs, output_of
from .scorecard import Scorecard


def as_nccl_needs(ranks: int) -> list[str]:
    return ["NCCL_MULTI_RANK_GPU_ENABLE=1", "NCCL_SOCKET_IFNAME=lo", f"NCCL_MAX_CTAS={128 // ranks}"]


def cpu_shmem(run: Programs, card: Scorecard) -> None:
    oshrun = "oshrun -n 2 --oversubscribe --bind-to core --allow-run-as-root --mca oob_tcp_if_include lo"
    oshrun += " -x UCX_TLS=sm,self --mca memory ^patcher"
    with tempfile.TemporaryDirectory() as folder:
        theirs = Path(folder, "shmem")
        output_of(["oshcc", "-O3", str(BENCH / "shmem.c"), "-o", str(theirs)])
        programs = [run.bin / "bench_shmem", theirs]
        runs = [[run.figures_of("cpu", *oshrun.split(), each) for each in programs] for _ in range(5)]
    print("\nOpenSHMEM, ns of Weft and of Open MPI")
    for name in runs[0][0]:
        own, peer = (statistics.median(pair[index][name] for pair in runs) for index in (0, 1))
        print(f"{name:24} {own:10.1f} {peer:10.1f}")
        card.judge(f"CPU, OpenSHMEM, {name}: ratio", peer / own, low=1)


def gpu_heap(run: Programs, card: Scorecard) -> None:
    two_ranks = [run.bin / "weft", "run", "-n", 2, "--"]
    figures = run.figures_of("gpu", *two_ranks, run.bin / "bench_heap_signal")
    stencil = ["env", *as_nccl_needs(2), run.bin / "example_stencil", run.nccl]
    figures |= run.figures_of("gpu", *two_ranks, *stencil)
    print("", *(f"{name:24} {value:8.2f} µs" for name, value in figures.items()), sep="\n")
    for name, value in figures.items():
        kind, _, size = name.partition("_")
        if kind == "heap":
            card.judge(
                f"GPU, put and signal of {size}, over a memory channel",
                value / figures[f"channel_{size}"],
                high=1.05,
            )
        if kind == "nccl":
            card.judge(f"GPU, stencil on tiles of {size}: ratio", value / figures[f"weft_{size}"], low=2)


def gpu_heap_collectives(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        figures = run.figures_of("gpu", run.bin / "weft", "run", "-n", ranks, "--", run.bin / "bench_heap_collectives")
        for name in ("all-reduce", "all-to-all"):
            ours, graph = figures[f"kernel_{name}"], figures[f"graph_{name}"]
            what = f"GPU, {ranks} ranks, a block's {name} of 1 KiB: {ours:.2f} µs over a graph's {graph:.2f}"
            card.judge(what, ours / graph, high=1)


def python(
    run: Programs, device: str, ranks: int, *settings: str, options: Sequence[str] = (), script: str = "pytorch.py"
) -> dict[str, float]:
    local = [f"PYTHONPATH={run.build}/python", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    program = ["--nproc-per-node", ranks, BENCH / script, device, *options]
    figures = run.figures_of(device, "env", *local, "WEFT_SOCKET_IFNAME==lo", *settings, *torchrun, *program)
    print("", *(f"{name:28} {value:10.2f}" for name, value in figures.items()), sep="\n")
    return figures


def cpu_python(run: Programs, card: Scorecard) -> None:
    figures = python(run, "cpu", 2)
    native = run.bench("--device", "cpu", "--sizes", "1K")["rows"][0]["us"]
    for library in ("numpy", "torch"):
        card.judge(f"a call from Python on {library}: µs over C++", figures[f"call_{library}"] - native, high=2)
    ratios = [figures[f"peer_all_reduce_{size}"] / figures[f"weft_all_reduce_{size}"] for size in MEAN_SIZES]
    card.judge("CPU, dist.all_reduce: mean ratio to gloo", statistics.geometric_mean(ratios), low=3)
    card.judge("CPU, dist.all_reduce of 1 KiB: µs", figures["weft_all_reduce_1024"], high=10)
    with tempfile.TemporaryDirectory() as cache:
        loading = "import time, weft.torch as w; t = time.time(); w._build.load(); print('s', time.time() - t)"
        variables = [f"PYTHONPATH={run.build}/python", f"TORCH_EXTENSIONS_DIR={cache}"]
        for use, most in (("first", 90), ("later", 0.1)):
            seconds = run.figures_of("cpu", "env", *variables, "taskset", "-c", "0,1", sys.executable, "-c", loading)
            card.judge(f"loading the PyTorch backend on two cores, {use} use: s", seconds["s"], high=most)


def gpu_python(run: Programs, card: Scorecard) -> None:
    for ranks in run.gpu_ranks:
        figures = python(run, "gpu", ranks, f"LD_PRELOAD={run.nccl}", *as_nccl_needs(ranks))
        for name in (name.removeprefix("weft_") for name in figures if name.startswith("weft_")):
            card.judge(f"GPU, {ranks} ranks, {name}: ratio", figures[f"peer_{name}"] / figures[f"weft_{name}"], 1)
        card.judge(f"GPU, {ranks} ranks, MiB after messages with all", figures["mib_with_messages"], high=128)
        native = run.bench("--device", "gpu", "-n", str(ranks), "--sizes", "1K")["rows"][0]["us_without_graph"]
        card.judge(f"GPU, {ranks} ranks, a call from Python: µs over C++", figures["call_torch"] - native, high=2)


def gpu_fsdp(run: Programs, card: Scorecard, hosts: int) -> None:
    """NCCL gets half its usual blocks. With all of them the step hangs, on ranks that share a GPU."""
    options = ["--fsdp", "--hosts", str(hosts)]
    figures = python(run, "gpu", 4, f"LD_PRELOAD={run.nccl}", *as_nccl_needs(8), options=options)
    ratio = figures["peer_fsdp"] / figures["weft_fsdp"]
    card.judge(f"GPU, a step of FSDP 2 on {hosts} × {4 // hosts} ranks: ratio", ratio, low=1)
