"""Runs chaos_worker processes on hosts of its own making, harms them, and collects what they tell."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

HOSTS = 3
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("WEFT_", "NCCL_"))}
ENVIRONMENT["WEFT_TUNING"] = "none"
ENVIRONMENT["PATH"] += ":/usr/sbin:/sbin"


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Event:
    time: float
    worker: int
    kind: str
    members: tuple[int, ...] = ()
    text: str = ""


class Namespace:
    """A network namespace, which lasts as long as the pipe to its keeper."""

    def __init__(self) -> None:
        command = ["unshare", "--net", "sh", "-c", "echo; read -r _"]
        self.keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self.keeper.stdout is None or not self.keeper.stdout.readline():
            raise Failure("no network namespace could be made; that takes root")
        self.enter = ["nsenter", f"--net=/proc/{self.keeper.pid}/ns/net"]

    def ip(self, *commands: str) -> None:
        subprocess.run(
            [*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, env=ENVIRONMENT, check=True
        )

    def nft(self, commands: str) -> None:
        subprocess.run([*self.enter, "nft", commands], env=ENVIRONMENT, check=True)


class Network:
    """Hosts on a switch that leads nowhere else. A cut moves some to a second switch, so packets vanish unanswered."""

    def __init__(self) -> None:
        self.switch = Namespace()
        self.hosts = [Namespace() for _ in range(HOSTS)]
        self.switch.ip(*(f"link add side{side} up type bridge" for side in (0, 1)))
        for index, host in enumerate(self.hosts):
            self.switch.ip(f"link add port{index} up master side0 type veth peer name cable netns {host.keeper.pid}")
            host.ip(f"address add 10.0.0.{index + 1}/24 dev cable", "link set cable up", "link set lo up")

    def move(self, hosts: Iterable[int], side: int) -> None:
        self.switch.ip(*(f"link set port{host} master side{side}" for host in hosts))

    def reject(self, host: int) -> None:
        """A firewall on the host, which answers TCP with resets in both directions."""
        rules = "".join(
            f"add chain ip cut {hook} {{ type filter hook {hook} priority 0; }};"
            f"add rule ip cut {hook} tcp flags & rst == 0 reject with tcp reset;"
            for hook in ("input", "output")
        )
        self.hosts[host].nft(f"add table ip cut;{rules}")

    def heal(self) -> None:
        self.move(range(HOSTS), 0)
        for host in self.hosts:
            host.nft("flush ruleset")

    def close(self) -> None:
        for namespace in [self.switch, *self.hosts]:
            namespace.keeper.communicate()


def ask_mps(*words: object) -> list[str]:
    """Raises ValueError unless the answer is a list of numbers."""
    command = " ".join(map(str, words)) + "\n"
    result = subprocess.run(["nvidia-cuda-mps-control"], input=command, capture_output=True, text=True, timeout=20)
    answer = result.stdout.split()
    if result.returncode != 0 or not all(word.isdigit() for word in answer):
        raise ValueError(f"{command.strip()} gave status {result.returncode}: {result.stdout}{result.stderr}")
    return answer


def detach_from_mps(process: subprocess.Popen[bytes]) -> None:
    """The service can refuse while it is busy with another client. A worker is its client from its start to its end."""
    for _ in range(50):
        try:
            clients = {server: ask_mps("get_client_list", server) for server in ask_mps("get_server_list")}
            servers = [server for server in clients if str(process.pid) in clients[server]]
            answers = [ask_mps("terminate_client", server, process.pid) for server in servers]
            problem = f"it answers {answers}"
        except ValueError as error:
            answers, problem = [], str(error)
        if answers == [["0"]] or process.poll() is not None:
            return
        time.sleep(0.1)
    raise Failure(f"MPS does not detach process {process.pid}: {problem}")


class Worker:
    def __init__(self, name: int, host: int, process: subprocess.Popen[bytes]) -> None:
        self.name, self.host, self.process = name, host, process
        self.last = Event(0, name, "started")
        self.unread = b""
        self.was_killed = False

    @property
    def has_ended(self) -> bool:
        return self.last.kind == "ended"

    def order(self, *words: object) -> None:
        assert self.process.stdin is not None
        try:
            os.write(self.process.stdin.fileno(), " ".join(map(str, words)).encode() + b"\n")
        except BrokenPipeError:
            return

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def await_stop(self) -> None:
        if self.process.poll() is None:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def kill(self) -> float:
        """Returns when it struck. A client of MPS is detached first, lest it take the others' kernels along."""
        if "CUDA_MPS_PIPE_DIRECTORY" in os.environ and self.process.poll() is None:
            self.thaw()
            detach_from_mps(self.process)
        self.was_killed = True
        moment = time.monotonic()
        self.process.kill()
        return moment


class Rig:
    """One job. On a GPU the hosts are only pretended, over loopback, and cannot be cut off."""

    def __init__(self, build: Path, device: str, heartbeat: float, timeout: int) -> None:
        self.command = [str(build / "bin/chaos_worker"), device]
        self.heartbeat, self.timeout = heartbeat, timeout
        self.network = Network() if device == "cpu" else None
        self.workers: list[Worker] = []
        self.events: list[Event] = []
        self.selector = selectors.DefaultSelector()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.living():
            worker.thaw()
            worker.order("leave")
        self.wait(lambda: not self.living(), self.timeout)
        for worker in self.living():
            worker.kill()
        for worker in self.workers:
            worker.process.communicate()
        if self.network:
            self.network.close()
        self.selector.close()

    def living(self) -> list[Worker]:
        return [worker for worker in self.workers if not worker.has_ended]

    def start(self, hosts: Iterable[int]) -> list[Worker]:
        """A worker on each of these, ready for orders."""
        started = [self._start_one(host) for host in hosts]
        self.expect("workers to start", lambda: all(worker.last.kind == "ready" for worker in started))
        return started

    def _start_one(self, host: int) -> Worker:
        settings = {"TIMEOUT": self.timeout, "HEARTBEAT_TIMEOUT": self.heartbeat, "LOG_LEVEL": "none", "IB_DISABLE": 1}
        settings |= {"HOSTID": host, "SOCKET_IFNAME": "=cable" if self.network else "=lo"}
        # The parent's death ends a frozen worker too.
        command = ["setpriv", "--pdeathsig", "KILL", *self.command, str(len(self.workers))]
        process = subprocess.Popen(
            (self.network.hosts[host].enter if self.network else []) + command,
            env=ENVIRONMENT | {f"WEFT_{name}": str(value) for name, value in settings.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        worker = Worker(len(self.workers), host, process)
        self.workers.append(worker)
        assert process.stdout is not None
        self.selector.register(process.stdout, selectors.EVENT_READ, worker)
        return worker

    def _id_from(self, worker: Worker) -> str:
        known = len(self.events)
        worker.order("id")
        self.expect("an id", lambda: any(event.kind == "id" for event in self.events[known:]))
        return next(event.text for event in self.events[known:] if event.kind == "id")

    def form(self, founders: Sequence[Worker]) -> None:
        meeting = self._id_from(founders[0])
        for worker in founders:
            worker.order("form", meeting, *(founder.name for founder in founders))

    def grow(self, members: Sequence[Worker], newcomers: Sequence[Worker]) -> None:
        meeting = self._id_from(members[0])
        members[0].order("grow", len(members), meeting, newcomers[0].name, len(newcomers))
        for worker in newcomers:
            worker.order("join", meeting, *(each.name for each in [*members, *newcomers]))

    def works(self, workers: Iterable[Worker]) -> bool:
        """Whether the last word of each is a right sum, in a team of just these."""
        names = {worker.name for worker in workers}
        return all(
            self.workers[name].last.kind == "works" and set(self.workers[name].last.members) == names for name in names
        )

    def note(self, worker: int, kind: str, text: str = "") -> None:
        self.events.append(Event(time.monotonic(), worker, kind, (), text))

    def expect(self, what: str, condition: Callable[[], bool]) -> None:
        if not self.wait(condition, 30 + 6 * self.timeout):
            raise Failure(f"a hang, while waiting for {what}")

    def sleep(self, seconds: float) -> None:
        self.wait(lambda: False, seconds)

    def wait(self, condition: Callable[[], bool], seconds: float) -> bool:
        limit = time.monotonic() + seconds
        while not condition():
            left = limit - time.monotonic()
            if left <= 0:
                return False
            for key, _ in self.selector.select(left):
                self._read(key)
        return True

    def _read(self, key: selectors.SelectorKey) -> None:
        worker: Worker = key.data
        data = os.read(key.fd, 1 << 16)
        if not data:
            self.selector.unregister(key.fileobj)
            self.note(worker.name, "ended", str(worker.process.wait()))
            worker.last = self.events[-1]
        *lines, worker.unread = (worker.unread + data).split(b"\n")
        for line in lines:
            moment, kind, members, text = line.decode().split(" ", 3)
            self.events.append(Event(float(moment), worker.name, kind, tuple(map(int, members.split(",")[1:])), text))
            if kind not in ("id", "aborting", "aborted", "forked", "freezing"):
                worker.last = self.events[-1]

    def story(self) -> str:
        start = self.events[0].time if self.events else 0
        return "\n".join(
            f"{event.time - start:8.3f} worker {event.worker} on host {self.workers[event.worker].host}: {event.kind}"
            f" {list(event.members) or ''} {event.text}"
            for event in sorted(self.events, key=lambda event: event.time)
            if event.kind not in ("id", "ready")
        )
