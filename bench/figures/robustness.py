"""Recovery from faults, and growth over long runs."""

import sys

from .programs import BENCH, Programs
from .scorecard import Scorecard

RECOVERY_MS = {"kill_to_error_median_ms": 100, "kill_to_error_ms": 1000, "kill_to_next_sum_ms": 1000}
RECOVERY_MS |= {"freeze_to_error_past_heartbeat_ms": 1000, "cut_to_error_past_heartbeat_ms": 1000}
RECOVERY_MS |= {"abort_returns_ms": 100, "abort_to_error_ms": 1000}


def recovery(run: Programs, card: Scorecard, device: str) -> None:
    script = BENCH / "recovery.py"
    for name, value in run.figures_of(device, sys.executable, "-B", script, run.build, device).items():
        card.judge(f"{device.upper()}: {name}", value, high=RECOVERY_MS[name])


def endurance(run: Programs, card: Scorecard, device: str) -> None:
    for name, value in run.limits(device, "endurance").items():
        card.judge(f"{device.upper()}: gain over many {name}", value, high=2 if name.endswith("mib") else 0)
