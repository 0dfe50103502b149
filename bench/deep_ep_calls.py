"""usage: deep_ep_calls.py DEVICE [TOKENS...]

A rank under torchrun. Times the normal mode of `weft.deep_ep` as DeepEP's figures were taken: the layout, a dispatch
with `num_worst_tokens` and a combine, on a GPU in a graph. Rank 0 prints "TOKENS MICROSECONDS", for the slowest rank.
"""

import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from weft import deep_ep

HIDDEN, CHOICES, EXPERTS = 7168, 8, 256
CALLS, REPLAYS = 20, 5


def measure(device: torch.device, tokens: int) -> float:
    buffer = deep_ep.Buffer(dist.group.WORLD)
    x = torch.randint(16, (tokens, HIDDEN), device=device).bfloat16()
    indices = torch.rand(tokens, EXPERTS, device=device).topk(CHOICES).indices
    weights = torch.rand(tokens, CHOICES, device=device)
    last: list[torch.Tensor] = []

    def calls() -> None:
        for _ in range(CALLS):
            per_rank, per_host, per_expert, is_on_rank, _ = buffer.get_dispatch_layout(indices, EXPERTS)
            layout = per_rank, per_host, is_on_rank, per_expert
            worst = tokens * buffer.group_size
            rows, _, _, _, handle, _ = buffer.dispatch(x, None, *layout, indices, weights, num_worst_tokens=worst)
            last[:] = buffer.combine(rows, handle)[0], is_on_rank

    replay: Callable[[], None] = calls
    calls()
    if device.type == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            calls()
        replay = graph.replay
        replay()
    last[0].fill_(torch.nan).sum().item()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(REPLAYS):
        replay()
    if device.type == "cuda":
        torch.cuda.synchronize()
    seconds = torch.tensor(time.perf_counter() - start)
    if not torch.equal(last[0], x * last[1].sum(1, keepdim=True)):
        sys.exit(f"the sums of {tokens} tokens are wrong")
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    buffer.destroy()
    return float(seconds) * 1e6 / (CALLS * REPLAYS)


def main() -> None:
    dist.init_process_group("gloo")
    device = torch.device("cpu")
    if sys.argv[1] == "gpu":
        torch.cuda.set_device(device := torch.device("cuda", dist.get_rank() % torch.cuda.device_count()))
    for tokens in map(int, sys.argv[2:]):
        microseconds = measure(device, tokens)
        if dist.get_rank() == 0:
            print(tokens, f"{microseconds:.2f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
