"""Moves data between GPUs, and between CPUs. `import weft.torch` adds a backend to PyTorch."""

import os

from weft import _core, _workers  # noqa: F401
from weft._core import (
    AtomicRequest,
    Batch,
    Buffer,
    Communicator,
    Connection,
    Context,
    Endpoint,
    EndpointConfig,
    Future,
    Host2DeviceSemaphore,
    Host2HostSemaphore,
    MemoryChannel,
    MemoryDevice2DeviceSemaphore,
    PortChannel,
    ProxyService,
    RegisteredMemory,
    Request,
    Semaphore,
    SemaphoreStub,
    TcpBootstrap,
    Team,
    create_unique_id,
)
from weft._errors import Aborted, Error, InvalidUsage, RemoteError, Timeout

__all__ = [
    "Team",
    "Batch",
    "Buffer",
    "TcpBootstrap",
    "create_unique_id",
    "Communicator",
    "Future",
    "Context",
    "EndpointConfig",
    "Endpoint",
    "RegisteredMemory",
    "Connection",
    "Request",
    "AtomicRequest",
    "SemaphoreStub",
    "Semaphore",
    "Host2HostSemaphore",
    "Host2DeviceSemaphore",
    "MemoryDevice2DeviceSemaphore",
    "MemoryChannel",
    "ProxyService",
    "PortChannel",
    "Error",
    "InvalidUsage",
    "RemoteError",
    "Timeout",
    "Aborted",
    "get_prefix",
    "get_include",
]
__version__ = _core.version()


def get_prefix() -> str:
    """The folder that holds `bin/weft`, `include` and `lib`, as for `CMAKE_PREFIX_PATH`."""
    return os.path.dirname(_core.__file__)


def get_include() -> str:
    """The folder of the headers, for kernels that use a channel."""
    return os.path.join(get_prefix(), "include")
