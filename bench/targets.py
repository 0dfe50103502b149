#!/usr/bin/env python3
"""Measure every figure of docs/performance.md, and print each beside its target.

Without --nccl only the CPU is measured. The status is 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from figures import channels, cpu, experts, frontends, gpu, inference, robustness
from figures.programs import Programs
from figures.scorecard import Scorecard

GROUPS: dict[str, Callable[[Programs, Scorecard], None]] = {
    "cpu-all-reduce": cpu.cpu_all_reduce,
    "cpu-collectives": cpu.cpu_collectives,
    "cpu-simulation": cpu.cpu_simulation,
    "cpu-tcp": cpu.cpu_tcp,
    "cpu-channels": channels.cpu_channels,
    "cpu-nic": channels.cpu_nic,
    "cpu-shmem": frontends.cpu_shmem,
    "cpu-python": frontends.cpu_python,
    "cpu-recovery": lambda run, card: robustness.recovery(run, card, "cpu"),
    "cpu-endurance": lambda run, card: robustness.endurance(run, card, "cpu"),
    "gpu-all-reduce": gpu.gpu_all_reduce,
    "gpu-best": gpu.gpu_best,
    "gpu-rms-norm": inference.gpu_rms_norm,
    "gpu-deterministic": inference.gpu_deterministic,
    "gpu-types": gpu.gpu_types,
    "gpu-matmul": gpu.gpu_matmul,
    "gpu-host-memory": gpu.gpu_host_memory,
    "gpu-hosts-2x2": lambda run, card: gpu.gpu_hosts(run, card, 2, 2),
    "gpu-hosts-3x2": lambda run, card: gpu.gpu_hosts(run, card, 3, 2),
    "gpu-hosts-2x4": lambda run, card: gpu.gpu_hosts(run, card, 2, 4),
    "gpu-collectives": gpu.gpu_collectives,
    "gpu-proof": gpu.gpu_proof,
    "gpu-tcp": gpu.gpu_tcp,
    "gpu-channels": channels.gpu_channels,
    "gpu-own-proxy": channels.gpu_own_proxy,
    "gpu-nic": channels.gpu_nic,
    "gpu-heap": frontends.gpu_heap,
    "gpu-heap-collectives": frontends.gpu_heap_collectives,
    "gpu-python": frontends.gpu_python,
    "gpu-fsdp-1x4": lambda run, card: frontends.gpu_fsdp(run, card, 1),
    "gpu-fsdp-2x2": lambda run, card: frontends.gpu_fsdp(run, card, 2),
    "gpu-recovery": lambda run, card: robustness.recovery(run, card, "gpu"),
    "gpu-endurance": lambda run, card: robustness.endurance(run, card, "gpu"),
    "experts": experts.experts,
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
    groups = [group for group in arguments.only or GROUPS if wanted["cpu" if group.startswith("cpu-") else "gpu"]]
    if not groups or groups != (arguments.only or groups):
        parser.error("a group for the GPU needs --nccl, and one for the CPU does not go with --no-cpu")

    os.environ["WEFT_TUNING"] = "none"
    run = Programs(arguments.build.resolve(), arguments.nccl or "", arguments.gpu_ranks, arguments.baseline)
    card = Scorecard()
    print("Columns: Weft's µs, [without a graph,] the peer's µs, the ratio[, the peer without a graph].")
    for group in groups:
        try:
            GROUPS[group](run, card)
        except subprocess.CalledProcessError as error:
            card.could_not_run(group, error.returncode)
    print(f"\n{card.table()}")
    return int(card.missed)


if __name__ == "__main__":
    sys.exit(main())
