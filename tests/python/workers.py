"""Forks workers as `multiprocessing` does. The sender returns long before its messages are received."""

import multiprocessing
import os
import sys
import time

import numpy as np


def with_team(rank, folder):
    import weft

    bootstrap = weft.TcpBootstrap(rank, 2)
    bootstrap.initialize(folder.encode().ljust(128, b" "))
    global team  # It outlives the function.
    team = weft.Team(bootstrap, "cpu")
    return lambda values: team.send(values, 1), lambda values: team.recv(values, 0)


def with_process_group(rank, folder):
    import torch
    import torch.distributed as dist

    dist.init_process_group("weft", f"file://{folder}/store", world_size=2, rank=rank)
    return lambda values: dist.send(torch.from_numpy(values), 1), lambda values: dist.recv(torch.from_numpy(values), 0)


def work(rank, way, folder, hosts):
    os.environ["WEFT_HOSTID"] = str(rank % hosts)
    send, receive = way(rank, folder)
    for index in range(3):
        if rank == 0:
            send(np.full(100, index))
        else:
            time.sleep(0.3)
            receive(values := np.full(100, -1))
            assert (values == index).all()


if sys.argv[1] == "with_process_group":
    import weft.torch  # noqa: F401

arguments = globals()[sys.argv[1]], sys.argv[2], int(sys.argv[3])
workers = [multiprocessing.get_context("fork").Process(target=work, args=(rank, *arguments)) for rank in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
print([worker.exitcode for worker in workers])
