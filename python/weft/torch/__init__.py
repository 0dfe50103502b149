"""The backend "weft" of `torch.distributed`. Before PyTorch 2.16, importing this is what makes it known."""

import torch.distributed as dist

from weft.torch._groups import Options, correct_shrunk_groups, create_backend, shrink_group

__all__ = ["Options", "shrink_group"]


def _register() -> None:
    """Also the entry point by which PyTorch finds the backend."""
    dist.Backend.register_backend("weft", create_backend, extended_api=True, devices=["cpu", "cuda"])


_register()
correct_shrunk_groups()
