"""Channels, and the NICs under them."""

import json
import math
import re

from .programs import WITH_MPS, Programs, Result, output_of
from .scorecard import Scorecard

# MSCCL++ 0.9 is not packaged, so these are its figures from bench/channels.cu, at the better end of each range:
# the round trip in µs, million puts of 64 bytes a second, and GB/s for 128 MiB.
MSCCLPP: dict[str, dict[str, tuple[float, float, float]]] = {
    "H100": {"ipc": (24.7, 0.10, 999), "tcp": (162, 0.02, 2.1)},
    "H200": {"ipc": (28, 0.10, 996), "tcp": (231, 0.04, 0.78)},
}
# The same three as multiples of those, then µs after a pause and MiB of host memory.
PORT_TARGETS = {"ipc": (0.25, 20, 1, 450, 8), "tcp": (0.5, 10, 2.5, 900, 32)}


def channel_rows(run: Programs, device: str) -> tuple[str, dict[tuple[str, str], Result]]:
    result = json.loads(output_of([str(run.bin / "weft"), "bench", "channels", "--json", "--device", device]))
    print(f"\nchannels, {result['hardware']}")
    for row in result["rows"]:
        beside = f", {row['yardstick']} {row['yardstick_value']:.2f}" if "yardstick" in row else ""
        print(f"{row['transport']} {row['name']:28} {row['value']:9.2f} {row['unit']}{beside}", flush=True)
    return result["hardware"], {(row["transport"], row["name"]): row for row in result["rows"]}


def judge_over_yardstick(
    card: Scorecard, what: str, row: Result, low: float = -math.inf, high: float = math.inf
) -> None:
    card.judge(f"{what}, over {row['yardstick']}", row["value"] / row["yardstick_value"], low, high)


def cpu_channels(run: Programs, card: Scorecard) -> None:
    rows = channel_rows(run, "cpu")[1]
    judge_over_yardstick(card, "CPU, tcp: bandwidth", rows["tcp", "port_put"], low=0.9)
    judge_over_yardstick(card, "CPU, tcp: 15,000 segments", rows["tcp", "segments"], low=0.7)


def mscclpp_figures(run: Programs, mode: str) -> dict[str, float]:
    printed = output_of([*WITH_MPS, str(run.bin / "bench_channels"), mode])
    print(f"\nbench/channels.cu, {mode}\n{printed}", end="", flush=True)
    return {name: float(value) for name, value in re.findall(r"^(.*?) +([\d.]+) \S+(?: of a core)?$", printed, re.M)}


def gpu_own_proxy(run: Programs, card: Scorecard) -> None:
    name = "own proxy put+signal round trip"
    card.judge(f"GPU, ipc: {name}", mscclpp_figures(run, "own")[name], high=28)


def gpu_channels(run: Programs, card: Scorecard) -> None:
    hardware, rows = channel_rows(run, "gpu")
    for name in ("signal_round_trip", "packet_round_trip"):
        judge_over_yardstick(card, f"GPU, ipc: {name}", rows["ipc", name], high=1.1)
    for name in ("put_8_blocks", "put_32_blocks"):
        judge_over_yardstick(card, f"GPU, ipc: {name}", rows["ipc", name], low=0.85)
    card.judge("GPU, tcp: MiB for each further connection", rows["tcp", "host_memory_per_connection"]["value"], high=1)

    peer = next((figures for gpu, figures in MSCCLPP.items() if gpu in hardware), None)
    for transport, (time, rate, bandwidth, wake_up, memory) in PORT_TARGETS.items():
        figures = mscclpp_figures(run, transport)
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
            card.judge(f"GPU, {transport}: {name}", figures[name], low, high)


def nic_figures(run: Programs, program: str, *arguments: str) -> dict[str, float]:
    printed = output_of([str(run.bin / f"bench_nic_{program}"), *arguments])
    print(f"\nbench_nic_{program}", *arguments, f"\n{printed}", end="", flush=True)
    return {name: float(value) for name, value in re.findall(r"^([^#\s]+) (\S+)$", printed, re.M)}


def nic_memory(run: Programs, card: Scorecard, device: str) -> None:
    figures = nic_figures(run, "memory", device)
    what = f"{device.upper()}, NIC model"
    for name, value in figures.items():
        if name.startswith("kib_per_queue_pair"):
            card.judge(f"{what}: {name}", value, high=256)
    card.judge(f"{what}: dynamic queues for 16 peers, over those for 1", figures["dynamic_queue_growth"], high=1)


def cpu_nic(run: Programs, card: Scorecard) -> None:
    figures = nic_figures(run, "batch")
    for counted, most in (("posts", 1), ("completions", 1), ("allocations", 0)):
        worst = max(value for name, value in figures.items() if name.startswith(counted))
        card.judge(f"CPU, NIC model: {counted} for 64 writes", worst, high=most)
    nic_memory(run, card, "cpu")


def gpu_nic(run: Programs, card: Scorecard) -> None:
    figures = nic_figures(run, "posting", "gpu")
    for connection, name in (("reliable", "burst"), ("dynamic", "burst,connection=dynamic")):
        card.judge(f"GPU, NIC model: million entries posted a second, {connection}", figures[name], low=100)
    nic_memory(run, card, "gpu")
