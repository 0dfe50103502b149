"""The types of arguments that the stubs name."""

from typing import Any, Literal, Protocol, TypeAlias


class Array(Protocol):
    """Anything that DLPack can borrow."""

    def __dlpack__(self) -> Any: ...


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CuPyStream(Protocol):
    @property
    def ptr(self) -> int: ...


class _AnyStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...


Device: TypeAlias = str | _TorchDevice
Fp8Scales: TypeAlias = Literal["given", "per_token", "per_group"]
ReduceOp: TypeAlias = Literal["sum", "product", "min", "max", "average", "and", "or", "xor"]
Stream: TypeAlias = int | _TorchStream | _CuPyStream | _AnyStream
