"""For `weft doctor`: trains a step with the PyTorch backend in a group of one."""

import os


def try_backend() -> str:
    """Gives PyTorch's version, or raises."""
    # Whatever the settings say, it keeps to this host.
    os.environ.update(WEFT_SOCKET_IFNAME="=lo", WEFT_SOCKET_FAMILY="any")

    import torch
    import torch.distributed as dist

    import weft.torch  # noqa: F401

    dist.init_process_group("weft", store=dist.HashStore(), rank=0, world_size=1)
    for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        layer = torch.nn.Linear(2, 1, bias=False, device=device)
        model = torch.nn.parallel.DistributedDataParallel(layer)
        model(torch.full((1, 2), 3.0, device=device)).sum().backward()
        dist.all_reduce(layer.weight.grad)
        if layer.weight.grad.tolist() != [[3, 3]]:
            raise RuntimeError(f"a gradient on {device} is {layer.weight.grad.tolist()}, not [[3, 3]]")
    dist.destroy_process_group()
    return str(torch.__version__)
