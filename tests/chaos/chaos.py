#!/usr/bin/env python3
"""Kill, fork, freeze and cut off the ranks of small jobs at random moments, and check what the others make of it.

A round is one job. Its schedule of faults follows from the seed and the round's number alone. The status is 1 after a
hang, a crash, a wrong result, memory that changes after its call has failed, a forked child that is not refused, a
wrong rank blamed, two teams, or an unharmed rank of the majority left out.
"""

import argparse
import collections
import functools
import itertools
import random
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from rig import HOSTS, Failure, Rig, Worker

WEIGHTS = {
    "kill": 6,
    "orphan": 1,  # a kill, which a forked child outlives
    "leave": 1,
    "abort": 1,
    # These last until the others have gone on.
    "freeze": 2,
    "thaw": 2,  # a freeze within an all-reduce on registered memory
    "stall": 1,
    "cut": 2,
    "firewall": 1,  # a cut that answers with resets
    "cut-exit": 2,  # a cut, during which a rank of the larger side exits
    # These must harm nobody.
    "slow": 1,
    "hiccup": 1,
    "fork-call": 1,
    "fork-exit": 1,
}
CUTS = {"cut", "firewall", "cut-exit"}


@dataclass(frozen=True)
class Fault:
    kind: str
    delay: float
    choice: int  # of the victim, among the ranks that there are then


@dataclass(frozen=True)
class Act:
    newcomers: tuple[int, ...]  # their hosts; the faults begin while they form or join the team
    faults: tuple[Fault, ...]


def invent(rng: random.Random, device: str, allowed: list[str]) -> list[Act]:
    hosts = rng.choice([1, 2, HOSTS, HOSTS])
    can_cut = hosts > 1 and device == "cpu"
    weights = {kind: WEIGHTS[kind] for kind in allowed if can_cut or kind not in CUTS} or {"kill": 1}
    # Setting up and shrinking take about this long.
    span = 0.2 if device == "gpu" else 0.02

    def faults(count: int) -> tuple[Fault, ...]:
        kinds = rng.choices(list(weights), list(weights.values()), k=count)
        kinds = ["kill" if kind in CUTS and CUTS & set(kinds[:index]) else kind for index, kind in enumerate(kinds)]
        return tuple(
            Fault(kind, rng.uniform(0, span * rng.choice([0.25, 1, 4])), rng.randrange(1 << 16)) for kind in kinds
        )

    def entry(size: int) -> Act:
        return Act(tuple(rng.randrange(hosts) for _ in range(size)), faults(rng.choice([0, 0, 1, 2])))

    acts = [entry(rng.randint(3, 6))]
    for _ in range(rng.randint(1, 3)):
        acts += [Act((), faults(rng.choice([1, 2, 2]))), entry(rng.randint(1, 2))]
    return acts[:-1]


def is_majority(side: set[Worker], counted: list[Worker]) -> bool:
    favour = 2 * len(side.intersection(counted))
    return favour > len(counted) or (0 < favour == len(counted) and counted[0] in side)


class Scene:
    """One act, from its first fault until all who are left work in one team."""

    def __init__(self, rig: Rig, act: Act) -> None:
        self.rig = rig
        self.members = rig.living()
        self.ranks = self.members + rig.start(act.newcomers)
        self.first_event = len(rig.events)
        self.harmed: set[Worker] = set()
        self.exiting: set[Worker] = set()
        self.halted: set[Worker] = set()
        self.freezing: set[Worker] = set()
        self.parents: set[Worker] = set()
        self.cut_off: set[int] = set()
        self.kinds: list[str] = []
        if act.newcomers and self.members:
            rig.grow(self.members, self.ranks[len(self.members) :])
        elif act.newcomers:
            rig.form(self.ranks)
        for fault in act.faults:
            rig.sleep(fault.delay)
            self.strike(fault)
        self.settle()
        self.judge()

    def strike(self, fault: Fault) -> None:
        whole = [worker for worker in self.ranks if worker not in self.harmed]
        if not whole:
            return
        victim = whole[fault.choice % len(whole)]
        self.rig.note(victim.name, fault.kind.upper())
        self.kinds.append(fault.kind)
        if fault.kind in CUTS:
            self.cut(fault, victim.host, whole)
        elif fault.kind in ("fork-call", "fork-exit"):
            victim.order(*fault.kind.split("-"))
        elif fault.kind == "orphan":
            victim.order("fork", "stay")
            # A rank that waits in a call takes no orders, and is then killed childless.
            if self.rig.wait(lambda: self.has_told(victim, "forked stay"), self.rig.heartbeat / 2):
                self.parents.add(victim)
            self.harm(victim, "kill")
        elif fault.kind == "thaw":
            victim.order("freeze", fault.choice // len(whole) % 8 / 8)
            self.freezing.add(victim)
            self.harmed.add(victim)
            self.halted.add(victim)
        elif fault.kind == "slow":
            victim.order("sleep", 1.5 * self.rig.heartbeat / self.kinds.count("slow") ** 2)
        elif fault.kind == "hiccup":
            victim.freeze()
            self.rig.sleep(self.rig.heartbeat / 5)
            victim.thaw()
        else:
            self.harm(victim, fault.kind)

    def harm(self, victim: Worker, kind: str) -> None:
        self.harmed.add(victim)
        {"kill": self.exiting, "leave": self.exiting, "abort": set()}.get(kind, self.halted).add(victim)
        {"kill": victim.kill, "freeze": victim.freeze}.get(kind, lambda: victim.order(kind))()

    def cut(self, fault: Fault, host: int, whole: list[Worker]) -> None:
        network = self.rig.network
        assert network is not None
        self.cut_off = {host}
        if fault.kind == "firewall":
            network.reject(host)
        else:
            network.move([host], 1)
        if fault.kind != "cut-exit":
            return
        rng = random.Random(fault.choice)
        larger = max(([each for each in whole if (each.host == host) == side] for side in (False, True)), key=len)
        victim, how = rng.choice(larger), rng.choice(["kill", "leave"])
        # Before the sides have noticed the cut, while they agree, or after the larger has gone on.
        self.rig.sleep(rng.uniform(0, 3 * self.rig.heartbeat))
        self.rig.note(victim.name, how.upper())
        self.harm(victim, how)
        # If nobody else is on its host, that changes sides, so the smaller one can see the exit.
        if victim.host != host and all(each is victim or each.host != victim.host for each in self.rig.living()):
            self.rig.wait(lambda: victim.has_ended, self.rig.heartbeat)
            if victim.has_ended:
                network.move([victim.host], 1)

    def has_told(self, worker: Worker, news: str) -> bool:
        events = self.rig.events[self.first_event :]
        return any(event.worker == worker.name and f"{event.kind} {event.text}".strip() == news for event in events)

    def sides(self) -> list[set[Worker]]:
        running = {worker for worker in self.ranks if worker not in self.halted and not worker.has_ended}
        apart = {worker for worker in running if worker.host in self.cut_off}
        return [apart, running - apart]

    def settle(self) -> None:
        rig = self.rig
        rig.expect(
            "the ranks to regroup",
            lambda: all(worker.has_ended for worker in self.exiting) and all(map(rig.works, self.sides())),
        )
        rig.expect("a freeze", lambda: all(each.has_ended or self.has_told(each, "freezing") for each in self.freezing))
        for worker in self.freezing:
            worker.await_stop()
        for worker in self.halted:
            worker.thaw()
            worker.order("resume")
        if self.cut_off and rig.network:
            rig.network.heal()
        rig.note(0, "HEALED")
        # What they said last may be from before the faults, and one of them may be asleep. Two fresh sums settle that.
        for _ in range(2):
            asked = len(rig.events)
            for worker in rig.living():
                worker.order("report")
            rig.expect("one team", functools.partial(self.have_reported, asked))

    def have_reported(self, since: int) -> bool:
        reported = {event.worker for event in self.rig.events[since:] if event.kind == "works"}
        living = self.rig.living()
        return all(worker.name in reported for worker in living) and self.rig.works(living)

    def judge(self) -> None:
        events = self.rig.events[self.first_event :]
        for event in events:
            worker = self.rig.workers[event.worker]
            if event.kind == "wrong":
                raise Failure(f"worker {worker.name} got a wrong result: {event.text}")
            if "illegal" in event.text.lower() and not worker.was_killed:
                raise Failure(f"worker {worker.name} met a fault of the GPU")
            if event.kind == "ended" and event.text != "0" and not worker.was_killed:
                raise Failure(f"worker {worker.name} crashed")
            if event.kind in ("error", "refused") and worker not in self.harmed:
                self.judge_blame(worker, event.members, event.text, event.kind == "error")
        teams = {frozenset(event.members) for event in events if event.kind == "works"}
        if any(not (one <= other or other <= one) for one, other in itertools.combinations(teams - self.before(), 2)):
            raise Failure("there were two teams")
        if lost := [worker.name for worker in self.must_survive() if worker.has_ended]:
            raise Failure(f"workers {lost} were left out, though unharmed and in the majority")

    def before(self) -> set[frozenset[int]]:
        """A team that has lost a member after growing is no part of what it was."""
        return {frozenset(worker.name for worker in self.members)}

    def judge_blame(self, worker: Worker, members: tuple[int, ...], text: str, must_name: bool) -> None:
        apart = {other for other in self.ranks if (other.host in self.cut_off) != (worker.host in self.cut_off)}
        culprits = {other.name for other in self.harmed | apart}
        # A newcomer whose team never came to the meeting knows only who is missing.
        ranks = re.findall(r"ranks? (\d+)(?!\d| is out of its team| could not join:)", text)
        numbers = [int(rank) for rank in (ranks if "did not arrive" in text else ranks[:1])]
        # A worker's name is its rank in the job, which ranks know of each other once they have met.
        have_met = not re.search("did not arrive|before all ranks had met", text)
        named = [(number,) if have_met else members[number:][:1] for number in numbers]
        if not culprits or (all(map(culprits.isdisjoint, named)) if named else must_name):
            raise Failure(f"worker {worker.name} blamed the wrong rank: {text}")
        is_parent = any((parent.name,) in named for parent in self.parents)
        if is_parent and "silent" in text and not self.cut_off:
            raise Failure(f"a forked child hid its parent's death from worker {worker.name}: {text}")

    def must_survive(self) -> set[Worker]:
        """Newcomers may be refused, and so may founders if anything happens."""
        if not self.harmed and not self.cut_off:
            return set(self.ranks)
        for is_cut_off in (False, True):
            side = {
                worker
                for worker in self.members
                if worker not in self.harmed and (worker.host in self.cut_off) == is_cut_off
            }
            # Ranks that have exited count as long as any other is out of reach.
            gone = set() if self.cut_off or {"freeze", "thaw"}.intersection(self.kinds) else self.exiting
            if all(
                is_majority(side, [each for each in team if each not in gone]) for team in (self.members, self.ranks)
            ):
                return side
        return set()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with WEFT_TESTS")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="run the GPU under tools/with-mps")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=100, help="end with the round that reaches this many")
    parser.add_argument("--kinds", nargs="+", choices=WEIGHTS, default=list(WEIGHTS), help="play only these faults")
    parser.add_argument("--round", type=int, help="play only this one, and tell its story")
    parser.add_argument("--heartbeat", type=int, default=1, help="WEFT_HEARTBEAT_TIMEOUT; WEFT_TIMEOUT is 3 times that")
    arguments = parser.parse_args()

    faults: collections.Counter[str] = collections.Counter()
    failures = 0
    for number in itertools.count() if arguments.round is None else [arguments.round]:
        if faults.total() >= arguments.faults:
            break
        with Rig(arguments.build, arguments.device, arguments.heartbeat, 3 * arguments.heartbeat) as rig:
            try:
                for act in invent(random.Random(f"{arguments.seed} {number}"), arguments.device, arguments.kinds):
                    if rig.workers and not rig.living():
                        break
                    faults.update(Scene(rig, act).kinds)
            except Failure as failure:
                failures += 1
                faults["failed"] += 1
                print(f"\n--seed {arguments.seed} --round {number}: {failure}\n{rig.story()}", flush=True)
            else:
                if arguments.round is not None:
                    print(rig.story())
    print(f"{faults.total()} faults {dict(faults.most_common())}, {failures} rounds failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
