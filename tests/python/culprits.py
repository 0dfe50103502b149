"""With 4 ranks that outlive each other: rank 3 fails as argument 3 says. The others print their errors."""

import os
import signal
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

import weft.torch

folder, device, case = sys.argv[1:]
rank = int(os.environ.pop("WEFT_RANK"))  # PyTorch's number must do.
dist.init_process_group("weft", f"file://{folder}/store", world_size=4, rank=rank)
members = {"top": [0, 1], "bottom": [2, 3], "left": [0, 2], "right": [1, 3]}
groups = {name: dist.new_group(ranks, group_desc=name) for name, ranks in members.items()}
row, column = [groups[name] for name, ranks in members.items() if rank in ranks]
tensor = torch.ones(1, device=device)


def say(text):
    os.write(sys.stdout.fileno(), f"{rank}: {text}\n".encode())


def sum_in_row_and_column():
    for group in (row, column):
        dist.all_reduce(tensor, group=group)
    dist.barrier(column)


def dies():
    sum_in_row_and_column()
    dist.barrier()
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    sum_in_row_and_column()


def dies_before_a_new_group():
    dist.barrier()
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.new_group()


def hangs():
    sum_in_row_and_column()
    dist.barrier()
    hangs_before_the_first_call()


def hangs_before_the_first_call():
    """On a GPU the others then wait for their teams to form."""
    for group in (row, column):
        group.set_timeout(timedelta(seconds=2))
    dist.barrier()
    if rank == 3:
        time.sleep(6)
        os._exit(0)
    sum_in_row_and_column()


def dies_while_a_rank_waits_in_another_group():
    """That group has the longer limit, and has lost no rank."""
    dist.group.WORLD.set_timeout(timedelta(seconds=5))
    dist.barrier()
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        dist.barrier(row if rank == 1 else None)
    except weft.Error:
        weft.torch.shrink_group()
    dist.all_reduce(tensor)
    say(int(tensor))


def never_sends():
    """Until the test has seen what `weft status` says."""
    if rank == 2:
        say("waiting")
        dist.recv(tensor, 3, row)
    if rank == 3:
        while not os.path.exists(f"{folder}/seen"):
            time.sleep(0.05)
        dist.send(tensor, 2, row)
    dist.barrier()


if rank == 3:
    say(os.getpid())
try:
    globals()[case]()
except weft.Error as error:
    say(error)
