"""Importing this lets `torch.distributed.init_process_group("weft")` work, for CPU and CUDA tensors."""

import torch.distributed

from weft.torch._group import Group

__all__: list[str] = []

torch.distributed.Backend.register_backend("weft", Group, devices=["cpu", "cuda"])
