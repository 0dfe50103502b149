"""usage: forked.py RANKS SCRIPT [ARGUMENT...]

Imports PyTorch once and then forks the ranks, since the imports take longer than most tests. They get the numbers of
torchrun and of `weft run`. The other ranks go on when one fails. CUDA does not survive a fork.
"""

import ast
import ctypes
import itertools
import os
import runpy
import signal
import socket
import sys

import torch
import torch.distributed as dist

PR_SET_PDEATHSIG = 1


def import_pytorch_for(script):
    with open(script) as file:
        statements = ast.parse(file.read()).body
    heading = itertools.takewhile(lambda each: isinstance(each, ast.Expr | ast.Import | ast.ImportFrom), statements)
    for line in map(ast.unparse, heading):
        if line.startswith(("import torch", "from torch")):
            exec(line, {})


size = int(sys.argv[1])
sys.argv = sys.argv[2:]
sys.path[0] = os.path.dirname(sys.argv[0])
import_pytorch_for(sys.argv[0])

listener = socket.create_server(("127.0.0.1", 0))
host, port = listener.getsockname()
os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
os.environ.update(WEFT_JOB=f"forked-{os.getpid()}-{port}", WEFT_NRANKS=str(size))
os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
for rank in map(str, range(size)):
    if os.fork() == 0:
        listener.close()
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.environ.update(WEFT_RANK=rank, RANK=rank, LOCAL_RANK=rank)
        torch.seed()  # Or all ranks would have the same random numbers.
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()

store = dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
failures = [status for _ in range(size) if (status := os.waitstatus_to_exitcode(os.wait()[1]))]
sys.exit(f"ranks ended with {failures}" if failures else 0)
