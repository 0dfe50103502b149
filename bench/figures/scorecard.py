"""Each figure beside its target."""

import math

from .programs import Result, size_text


class Scorecard:
    def __init__(self) -> None:
        self.verdicts: list[str] = []
        self.missed = False

    def judge(self, what: str, value: float, low: float = -math.inf, high: float = math.inf) -> None:
        met = low <= value <= high
        self.missed |= not met
        target = f"at least {low:.4g}" if high == math.inf else f"at most {high:g}"
        self.verdicts.append(f"| {what} | {target} | {value:.2f}{'' if met else ' MISSED'} |")

    def judge_ratios(self, what: str, result: Result, mean: float, lowest: float = 1) -> None:
        worst = min(result["rows"], key=lambda row: row["ratio"])
        self.judge(f"{what}: mean ratio", result["mean_ratio"], low=mean)
        self.judge(f"{what}: lowest ratio (at {size_text(worst['bytes'])})", worst["ratio"], low=lowest)

    def could_not_run(self, group: str, status: int) -> None:
        self.missed = True
        self.verdicts.append(f"| {group} | to run | status {status} MISSED |")

    def table(self) -> str:
        return "\n".join(["| what | target | measured |", "|---|---|---|", *self.verdicts])
