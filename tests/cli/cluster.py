"""Two hosts on this machine, with one cable between them and none to anywhere else."""

import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HOSTS = {"left": "10.0.0.1", "right": "10.0.0.2"}

SET_UP = """
set -e
mount -t tmpfs none /run
mount --bind hosts /etc/hosts
ip netns add left
ip netns add right
ip link add cable netns left type veth peer name cable netns right
while read -r address host; do
  [ "$host" = localhost ] && continue
  ip -n "$host" address add "$address/24" dev cable
  ip -n "$host" link set cable up
  ip -n "$host" link set lo up
done <hosts
echo ready
read -r _
"""

# Like ssh, it takes a host and the words of a command for the shell.
REMOTE_SHELL = """#!/bin/sh
host=$1
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
"""

FOREIGN = ("WEFT_", "NCCL_", "SLURM_", "OMPI_", "PMIX_")


class Cluster:
    """Its processes have a PID namespace of their own, so all end when it is closed, or when the test is killed."""

    def __init__(self) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="weft-")
        self.folder = Path(self._temporary.name)
        self.remote_shell = self.folder / "remote-shell"
        self.remote_shell.write_text(REMOTE_SHELL)
        self.remote_shell.chmod(0o755)
        names = HOSTS | {"localhost": "127.0.0.1"}
        (self.folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in names.items()))
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        self.environment |= {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "TMPDIR": str(self.folder)}
        self.environment |= {"WEFT_TIMEOUT": "60", "WEFT_IB_DISABLE": "on", "WEFT_TUNING": "none"}

        namespaces = ["--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
        self._keeper = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-c", SET_UP],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout is not None and self._keeper.stdout.readline() == b"ready\n", "no namespaces"

    def close(self) -> None:
        self._keeper.communicate(b"\n", timeout=60)
        self._temporary.cleanup()

    def start(self, host: str, *command: object, **variables: str) -> subprocess.Popen[str]:
        spaces = f"/proc/{self._keeper.pid}/ns"
        enter = ["nsenter", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children", f"--wd={self.folder}"]
        return subprocess.Popen(
            [*enter, self.remote_shell, host, "exec", shlex.join(map(str, command))],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, host: str, *command: object, **variables: str) -> subprocess.CompletedProcess[str]:
        return finish(self.start(host, *command, **variables))


def finish(*processes: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
    """All their output, and the first status that is not 0."""
    outputs, errors = zip(*(process.communicate(timeout=120) for process in processes), strict=True)
    status = next((process.returncode for process in processes if process.returncode != 0), 0)
    return subprocess.CompletedProcess(processes[0].args, status, "".join(outputs), "".join(errors))


def becomes_true(condition: Callable[[], bool]) -> bool:
    limit = time.monotonic() + 60
    while not condition():
        if time.monotonic() > limit:
            return False
        time.sleep(0.1)
    return True
