"""Puts the package of the build under test on the path, here and in child processes."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from built import BUILD, ROOT

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
os.environ["TORCH_EXTENSIONS_DIR"] = str(BUILD / "torch-cache")
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
os.environ["OMP_NUM_THREADS"] = "1"

import weft  # noqa: E402

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


def launcher(size, device):
    """The start of a command, which a script and its arguments follow."""
    if device == "cpu":
        return [sys.executable, ROOT / "tests/python/forked.py", size]
    return [*TORCHRUN, "--nproc-per-node", size]


def with_bootstraps(size, work):
    """Ranks as threads, which get anywhere only if every wait releases the GIL. Returns their results."""
    place = weft.create_unique_id()

    def run(rank):
        bootstrap = weft.TcpBootstrap(rank, size)
        bootstrap.initialize(place)
        return work(bootstrap)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def with_teams(size, work):
    return with_bootstraps(size, lambda bootstrap: work(weft.Team(bootstrap, "cpu", timeout=20)))
