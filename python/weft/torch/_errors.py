"""The backend's errors are both Weft's and PyTorch's, so that a program may catch either."""

from torch.distributed import DistBackendError

import weft


class Error(weft.Error, DistBackendError):
    pass


class InvalidUsage(weft.InvalidUsage, Error):
    pass


class RemoteError(weft.RemoteError, Error):
    pass


class Timeout(weft.Timeout, Error):
    pass


class Aborted(weft.Aborted, Error):
    pass


def error_of(code: str, message: bytes) -> Error:
    """The text may quote a peer or the environment, and so be no UTF-8."""
    kinds = {kind.__name__: kind for kind in (InvalidUsage, RemoteError, Timeout, Aborted)}
    return kinds.get(code, Error)(message.decode(errors="replace"))
