from collections.abc import Sequence
from typing import Any, Generic, TypeVar, overload

import weft._types


def version() -> str:
    """That of the loaded library."""

class Buffer:
    """
    Zeroed bytes that every process on this host can map. Any library's `from_dlpack` views them.
    """

    def __init__(self, nbytes: int, device: weft._types.Device = 'gpu') -> None: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def device(self) -> str: ...

    @property
    def address(self) -> int: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __dlpack__(self, **options: Any) -> Any: ...

def create_unique_id() -> bytes:
    """
    Opens a meeting place for one job in this process, which must live until the ranks have met. The id is secret.
    """

def _create_public_id() -> bytes:
    """
    The same, but the id holds no key. It admits the user's own processes, and other hosts that have the secret.
    """

def _read_public_id(stored: bytes) -> bytes:
    """
    Takes such an id from a store that others can write to, and refuses any other kind.
    """

class TcpBootstrap:
    """Small messages between ranks, for set-up."""

    def __init__(self, rank: int, size: int) -> None: ...

    @staticmethod
    def from_environment() -> TcpBootstrap:
        """One on which the ranks that a launcher started have met."""

    @overload
    def initialize(self, place: bytes, timeout: float = 30.0) -> None:
        """Meets the other ranks under an id from `create_unique_id`."""

    @overload
    def initialize(self, place: str, timeout: float = 30.0) -> None:
        """Meets them at rank 0's 'ip:port'."""

    def set_timeout(self, timeout: float) -> None:
        """
        Once the ranks have met: bounds each later wait, in place of WEFT_TIMEOUT.
        """

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def ranks_per_node(self) -> int: ...

    def send(self, data: bytes, peer: int, tag: int = 0) -> None:
        """Does not wait for the matching `recv`."""

    def recv(self, peer: int, tag: int = 0) -> bytes: ...

    def all_gather(self, data: bytes) -> list[bytes]:
        """Every rank's bytes, which must be of one length."""

    def barrier(self) -> None: ...

    def abort(self) -> None:
        """
        From any thread: ends its waits, and those of a team that is forming on it.
        """

def _leave() -> None:
    """
    Does what a normal exit does, for a process that is about to call `os._exit`.
    """

class Batch:
    """What `Team.batch` gives, for a `with` statement."""

    def __enter__(self) -> None: ...

    def __exit__(self, *exception: object) -> None: ...

class Team:
    """
    Ranks that call collectives together, each in the same order and one thread at a time.
    """

    def __init__(self, bootstrap: TcpBootstrap, device: weft._types.Device = 'gpu', *, timeout: float | None = None, max_blocks: int = 0, holds_stream_on_fault: bool = False, waits_for_late_ranks: bool = False, name: str = '') -> None:
        """The ranks of a bootstrap, which serves only this call."""

    @staticmethod
    def from_environment(device: weft._types.Device = 'gpu', *, timeout: float | None = None, max_blocks: int = 0, holds_stream_on_fault: bool = False, waits_for_late_ranks: bool = False, name: str = '') -> Team:
        """
        The ranks that `weft run`, mpirun, srun or torchrun started, or one alone. Without a GPU, 'gpu' is the CPU.
        """

    @staticmethod
    def join(id: bytes, rank: int, size: int, device: weft._types.Device = 'gpu', *, timeout: float | None = None, max_blocks: int = 0, holds_stream_on_fault: bool = False, waits_for_late_ranks: bool = False, name: str = '') -> Team:
        """A newcomer's side of `grow`."""

    def split(self, color: int, key: int = 0) -> Team | None:
        """
        A team of the ranks of this color, by their keys. A negative color gets None.
        """

    def shrink(self) -> Team:
        """A team of the ranks that are left, also after a fault."""

    def grow(self, size: int, id: bytes | None = None) -> Team:
        """
        A team of `size` ranks, the rest of which `join`. Some rank gives the id.
        """

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    @property
    def device(self) -> str: ...

    @property
    def former_ranks(self) -> list[int]:
        """After `split` or `shrink`, each rank's number in the team before."""

    def all_reduce(self, array: weft._types.Array, out: weft._types.Array | None = None, *, op: weft._types.ReduceOp = 'sum', scalar: weft._types.Array | None = None, stream: weft._types.Stream | None = None) -> None:
        """
        Gives every rank the reduction. Without `out` it is in place. `scalar`, an array of one element, multiplies this rank's array before a sum.
        """

    def all_reduce_rms_norm(self, x: weft._types.Array, residual: weft._types.Array | None, weight: weft._types.Array, eps: float, *, out: weft._types.Array | None = None, residual_out: weft._types.Array | None = None, weight_bias: float = 0.0, quantize: weft._types.Fp8Scales | None = None, quantized: weft._types.Array | None = None, scales: weft._types.Array | None = None, stream: weft._types.Stream | None = None) -> None:
        """
        Sums `x` over the ranks and adds `residual`. That replaces `residual`, and its RMSNorm replaces `x`, unless there are other outputs.
        """

    def reduce_scatter(self, array: weft._types.Array, out: weft._types.Array, *, op: weft._types.ReduceOp = 'sum', scalar: weft._types.Array | None = None, stream: weft._types.Stream | None = None) -> None:
        """
        `array` has a part for each rank, and rank r gets the reduction of the r-th parts.
        """

    def reduce(self, array: weft._types.Array, out: weft._types.Array | None = None, *, root: int, op: weft._types.ReduceOp = 'sum', scalar: weft._types.Array | None = None, stream: weft._types.Stream | None = None) -> None:
        """Gives `root` the reduction. Without `out` it is in place."""

    def all_gather(self, array: weft._types.Array, out: weft._types.Array, *, stream: weft._types.Stream | None = None) -> None:
        """`out` gets every rank's array, in their order."""

    def all_to_all(self, array: weft._types.Array, out: weft._types.Array | None = None, *, stream: weft._types.Stream | None = None) -> None:
        """
        Rank r gets the r-th part of every rank's array. Without `out` it is in place.
        """

    def all_to_all_v(self, array: weft._types.Array, sent: Sequence[tuple[int, int]], out: weft._types.Array, received: Sequence[tuple[int, int]], *, stream: weft._types.Stream | None = None) -> None:
        """
        Sends `sent[r]` to rank r, and puts what it sends at `received[r]`. Each is an offset and a count.
        """

    def broadcast(self, array: weft._types.Array | None, out: weft._types.Array | None = None, *, root: int, stream: weft._types.Stream | None = None) -> None:
        """Gives every rank the array of `root`. Without `out` it is in place."""

    def gather(self, array: weft._types.Array, out: weft._types.Array | None = None, *, root: int, stream: weft._types.Stream | None = None) -> None:
        """The `out` of `root` gets every rank's array. The others need none."""

    def scatter(self, array: weft._types.Array | None, out: weft._types.Array, *, root: int, stream: weft._types.Stream | None = None) -> None:
        """
        Rank r gets the r-th part of the array of `root`. The others may give None.
        """

    def barrier(self, *, stream: weft._types.Stream | None = None) -> None:
        """No rank gets past it before all have come to it."""

    def send(self, array: weft._types.Array, peer: int, *, stream: weft._types.Stream | None = None) -> None:
        """
        It may wait for its `recv`, so ranks that send to each other need a `batch`.
        """

    def recv(self, out: weft._types.Array, peer: int, *, stream: weft._types.Stream | None = None) -> None:
        """Messages from one peer arrive in order."""

    def batch(self) -> Batch:
        """
        The calls of its `with` block start as one when that ends: the collectives, then all messages at once.
        """

    def allocate(self, nbytes: int) -> Buffer:
        """Collective. Zeroed memory on which large calls copy nothing."""

    def register(self, array: weft._types.Array) -> Buffer:
        """Collective. The same for an array, while the result is kept."""

    def suspend(self) -> None:
        """
        Collective. Waits for the team's calls, and frees its GPU memory until `resume`.
        """

    def resume(self) -> None:
        """Collective."""

    def check(self) -> None:
        """Raises the team's first fault, if there is one."""

    def idle(self) -> bool:
        """Whether all calls have finished on this rank."""

    def abort(self) -> None:
        """From any thread: ends the team's calls on all ranks."""

    def close(self) -> None:
        """Leaves the team now, instead of when it is collected."""

    def __enter__(self) -> Team: ...

    def __exit__(self, *exception: object) -> None: ...

class RegisteredMemory:
    """Memory that peers may reach for as long as its owner keeps this."""

    @property
    def nbytes(self) -> int: ...

    @property
    def address(self) -> int:
        """In this process; 0 if it cannot be mapped here."""

    def serialize(self) -> bytes: ...

    @staticmethod
    def deserialize(data: bytes) -> RegisteredMemory: ...

class Request:
    """An operation on a connection. Dropping it does not cancel that."""

    def poll(self) -> bool:
        """Whether it and all before it have taken effect."""

    def wait(self, timeout: float | None = None) -> None:
        """Running out of time is a fault of the connection."""

class AtomicRequest:
    def poll(self) -> bool: ...

    def result(self, timeout: float | None = None) -> int:
        """Waits, and returns what the word held before."""

class Connection:
    """One-sided operations on a peer's memory, which take effect in order."""

    @property
    def transport(self) -> str: ...

    @property
    def device(self) -> str: ...

    def write(self, dst: RegisteredMemory, src: RegisteredMemory, segments: Sequence[tuple[int, int, int]] | None = None) -> Request:
        """
        To the peer's `dst`. A segment is (dst_offset, src_offset, nbytes); without any it is all of `src`.
        """

    def read(self, dst: RegisteredMemory, src: RegisteredMemory, segments: Sequence[tuple[int, int, int]] | None = None) -> Request:
        """The same from the peer's `src`."""

    def fetch_add(self, dst: RegisteredMemory, offset: int, value: int) -> AtomicRequest:
        """On an aligned word of 8 bytes."""

    def compare_and_swap(self, dst: RegisteredMemory, offset: int, expected: int, desired: int) -> AtomicRequest: ...

    def flush(self, timeout: float | None = None) -> None:
        """Returns once earlier operations are complete."""

    def check(self) -> None:
        """Raises the first fault, if there is one."""

    def abort(self) -> None:
        """From any thread: ends every wait at both ends."""

class EndpointConfig:
    """How one end of a connection works. -1 leaves a choice to Weft."""

    def __init__(self, transport: str = 'auto', device: weft._types.Device = 'gpu', *, max_write_queue_size: int = -1, ib_port: int = -1, ib_gid_index: int = -1, ib_mode: str = 'default') -> None: ...

class Endpoint:
    """
    One end of a connection. Its bytes hold a key, so show them to peers only.
    """

    def serialize(self) -> bytes: ...

    @staticmethod
    def deserialize(data: bytes) -> Endpoint: ...

class Context:
    """
    Connections without ranks. The user carries endpoints and memories across.
    """

    def __init__(self) -> None: ...

    def register_memory(self, array: weft._types.Array, transports: str = 'auto') -> RegisteredMemory: ...

    def create_endpoint(self, config: EndpointConfig) -> Endpoint: ...

    def connect(self, local: Endpoint, remote: Endpoint) -> Connection:
        """Usable when both sides have called it."""

class SemaphoreStub:
    """One side's counter of a semaphore."""

    def __init__(self, connection: Connection) -> None: ...

    def serialize(self) -> bytes: ...

    @staticmethod
    def deserialize(data: bytes) -> SemaphoreStub: ...

class Semaphore:
    """Both sides' counters, for a channel or one kind of semaphore."""

    def __init__(self, local: SemaphoreStub, remote: SemaphoreStub) -> None: ...

    @property
    def connection(self) -> Connection: ...

T = TypeVar("T")

class Future(Generic[T]):
    """What a peer has yet to send."""

    def result(self) -> T: ...

class Communicator:
    """
    Sets things up between ranks. For one peer and tag, their calls pair up in order.
    """

    def __init__(self, bootstrap: TcpBootstrap, context: Context | None = None) -> None: ...

    def register_memory(self, array: weft._types.Array, transports: str = 'auto') -> RegisteredMemory: ...

    def send_memory(self, memory: RegisteredMemory, peer: int, tag: int = 0) -> None: ...

    def recv_memory(self, peer: int, tag: int = 0) -> Future[RegisteredMemory]: ...

    def connect(self, config: EndpointConfig, peer: int, tag: int = 0) -> Future[Connection]: ...

    def build_semaphore(self, connection: Connection, peer: int, tag: int = 0) -> Future[Semaphore]: ...

    def check(self) -> None:
        """Raises the first fault of its connections, if there is one."""

    def abort(self) -> None:
        """From any thread: ends every wait on its connections, in kernels too."""

class Host2HostSemaphore:
    """Signalled and awaited by the host, on the CPU."""

    def __init__(self, semaphore: Semaphore) -> None: ...

    def signal(self) -> None:
        """The peer sees it after the connection's earlier writes."""

    def poll(self) -> bool:
        """Takes a signal, if one has come."""

    def wait(self) -> None: ...

class Host2DeviceSemaphore:
    """Signalled by the host, and awaited by the peer's device."""

    def __init__(self, semaphore: Semaphore) -> None: ...

    def signal(self) -> None: ...

    def device_handle(self) -> bytes:
        """
        The bytes of the C++ handle, to pass to a kernel by value. They are valid while this object lives.
        """

class MemoryDevice2DeviceSemaphore:
    """Signalled and awaited by devices that map each other."""

    def __init__(self, semaphore: Semaphore) -> None: ...

    def device_handle(self) -> bytes:
        """
        The bytes of the C++ handle, to pass to a kernel by value. They are valid while this object lives.
        """

class MemoryChannel:
    """
    For kernels that load and store in the peer's `dst`, which must be mappable. The peer's packets arrive in `packets`.
    """

    def __init__(self, semaphore: Semaphore, dst: RegisteredMemory, src: RegisteredMemory, packets: RegisteredMemory | None = None) -> None: ...

    def device_handle(self) -> bytes:
        """
        The bytes of the C++ handle, to pass to a kernel by value. They are valid while this object lives.
        """

class PortChannel:
    """For kernels that send over any link, through a proxy."""

    def device_handle(self) -> bytes:
        """
        The bytes of the C++ handle, to pass to a kernel by value. They are valid while this object lives.
        """

class ProxyService:
    """A thread that carries out the requests of port channels."""

    def __init__(self, fifo_size: int = 512) -> None: ...

    def add_semaphore(self, semaphore: Semaphore) -> int:
        """Returns its id."""

    def add_memory(self, memory: RegisteredMemory) -> int:
        """Returns its id."""

    def port_channel(self, semaphore: int, dst: int, src: int) -> PortChannel:
        """By their ids. `dst` is the peer's memory."""

    def start(self) -> None: ...

    def stop(self) -> None:
        """Completes the requests that have been made."""

    def check(self) -> None:
        """Raises the first fault of one of its connections, if there is one."""

    def abort(self) -> None:
        """From any thread: drops the requests in flight, and ends all waits."""

class _ExpertHandle:
    @property
    def indices(self) -> int: ...

    @staticmethod
    def bytes_for(arg0: int, arg1: int, arg2: int, /) -> int: ...

class _ExpertBuffer:
    def __init__(self, arg0: Team, arg1: dict[str, int], /) -> None: ...

    def agree_to_grow(self, arg0: dict[str, int], arg1: int, /) -> None: ...

    def inbox(self, arg: int, /) -> Buffer: ...

    def masks(self) -> Buffer: ...

    @property
    def nbytes(self) -> int: ...

    def check(self) -> None: ...

    def refuse(self, arg: str, /) -> None: ...

    def dispatch(self, arg0: dict[str, int], arg1: dict[str, int], arg2: int, /) -> _ExpertHandle: ...

    def start_dispatch(self, arg0: dict[str, int], arg1: int, /) -> None: ...

    def count_dispatch(self, arg0: dict[str, int], arg1: int, /) -> None: ...

    def finish_dispatch(self, arg0: dict[str, int], arg1: int, /) -> _ExpertHandle: ...

    def combine(self, arg0: _ExpertHandle, arg1: dict[str, int], arg2: dict[str, int], arg3: int, /) -> None: ...

    def start_combine(self, arg0: _ExpertHandle, arg1: dict[str, int], arg2: int, /) -> None: ...

    def finish_combine(self, arg0: dict[str, int], arg1: int, /) -> None: ...

def _fail(arg0: Team, arg1: str, /) -> None: ...

def _count_routing(arg0: Team, arg1: dict[str, int], arg2: int, /) -> None: ...
