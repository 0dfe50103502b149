import sys


def address_of(stream: object, array: object, gpu: int) -> int:
    """That of `stream`, or without one, of the stream in which the library of `array` works."""
    if stream is None:
        stream = _current_stream(array, gpu)
    if isinstance(stream, int):
        return stream
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(f"stream must be PyTorch's, CuPy's, or the address of one, not {type(stream).__name__}")


def _current_stream(array: object, gpu: int) -> object:
    # A library that has not been imported cannot have made the array.
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor) and array.is_cuda:
        return torch.cuda.current_stream(gpu)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return cupy.cuda.get_current_stream(gpu)
    return 0
