#!/usr/bin/env python3
"""How long four busy ranks take to notice a fault, and to go on. Prints one figure a line, as "NAME VALUE".

Each time is that of the last survivor, and but for the median it is the worst of all rounds. Half of the rounds are on
one host, and half on three. On the CPU those are network namespaces, which takes root.
Run the GPU under tools/with-mps.
"""

import argparse
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from chaos.rig import Failure, Rig, Worker

HEARTBEAT = 2
PLACEMENTS = [(0, 0, 0, 0), (0, 1, 1, 2)]


class Stopwatch:
    def __init__(self, rig: Rig, hosts: tuple[int, ...], times: dict[str, list[float]]) -> None:
        self.rig, self.times = rig, times
        self.workers = rig.start(hosts)
        rig.form(self.workers)
        self.await_team()

    def await_team(self) -> None:
        self.rig.expect("a team", lambda: self.rig.works(self.workers))
        self.rig.sleep(0.1)

    def last(self, kind: str, since: float, workers: list[Worker], culprit: int | None = None) -> float:
        """When the last of these has had its next event of that kind."""

        def firsts() -> dict[int, tuple[float, str]]:
            events = [event for event in self.rig.events if event.kind == kind and event.time >= since]
            return {event.worker: (event.time, event.text) for event in reversed(events)}

        self.rig.expect(kind, lambda: all(worker.name in firsts() for worker in workers))
        found = [firsts()[worker.name] for worker in workers]
        for _, text in found:
            if culprit is not None and re.findall(r"rank (\d+)", text)[:1] != [str(culprit)]:
                raise Failure(f"rank {culprit} is not the one named: {text}")
        return max(moment for moment, _ in found)

    def note(self, name: str, seconds: float) -> None:
        self.times[name].append(1000 * seconds)

    def abort(self, rank: int) -> None:
        start, aborting = time.monotonic(), [self.workers[rank]]
        aborting[0].order("abort")
        start = self.last("aborting", start, aborting)
        self.note("abort_returns_ms", self.last("aborted", start, aborting) - start)
        self.note("abort_to_error_ms", self.last("error", start, self.workers, aborting[0].name) - start)
        self.await_team()

    def kill(self, rank: int) -> None:
        start = (victim := self.workers.pop(rank)).kill()
        self.note("kill_to_error_ms", self.last("error", start, self.workers, victim.name) - start)
        self.note("kill_to_next_sum_ms", self.last("works", start, self.workers) - start)
        self.await_team()

    def silence(self, rank: int, how: str) -> None:
        victim, start = self.workers.pop(rank), time.monotonic()
        if how == "cut" and self.rig.network:
            self.rig.network.move([victim.host], 1)
        else:
            victim.freeze()
        self.note(
            f"{how}_to_error_past_heartbeat_ms",
            self.last("error", start, self.workers, victim.name) - start - HEARTBEAT,
        )
        victim.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with WEFT_TESTS")
    parser.add_argument("device", choices=("cpu", "gpu"))
    arguments = parser.parse_args()

    times: dict[str, list[float]] = defaultdict(list)
    for number in range(24 if arguments.device == "cpu" else 6):
        with Rig(arguments.build, arguments.device, HEARTBEAT, 10 * HEARTBEAT) as rig:
            job = Stopwatch(rig, PLACEMENTS[number % 2], times)
            job.abort(number % 4)
            if number % 6 < 4:
                job.kill(number // 2 % 4)
                job.kill(number // 2 % 3)
            else:
                job.silence(3 * (number // 6 % 2), "cut" if rig.network and number % 2 else "freeze")
    print(f"kill_to_error_median_ms {statistics.median(times['kill_to_error_ms']):.1f}")
    for name, values in sorted(times.items()):
        print(f"{name} {max(values):.1f}")


if __name__ == "__main__":
    main()
