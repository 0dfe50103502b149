"""Two ranks swap arrays from inside a CuPy kernel. Start with `weft run -n 2 -- python cupy_channel.py`."""

import cupy
import numpy

import weft

COUNT = 1024
SOURCE = """
#include <weft/memory_channel_device.hpp>

extern "C" __global__ void swap(weft::MemoryChannelDeviceHandle channel, unsigned long long bytes) {
  channel.put(0, bytes, threadIdx.x, blockDim.x);  // Every thread copies its share to the peer's inbox.
  __syncthreads();
  if (threadIdx.x != 0) return;
  channel.signal();
  channel.wait();  // False if the peer is lost; check() then raises the reason.
}
"""

bootstrap = weft.TcpBootstrap.from_environment()
rank, peer = bootstrap.rank, 1 - bootstrap.rank
cupy.cuda.Device(rank % cupy.cuda.runtime.getDeviceCount()).use()
outbox = cupy.full(COUNT, 1000 * (rank + 1), dtype=cupy.int32)
inbox = cupy.from_dlpack(weft.Buffer(outbox.nbytes)).view(cupy.int32)

communicator = weft.Communicator(bootstrap)
connection = communicator.connect(weft.EndpointConfig("cuda_ipc"), peer).result()
exposed = communicator.register_memory(inbox)
communicator.send_memory(exposed, peer)
peer_inbox = communicator.recv_memory(peer).result()
semaphore = communicator.build_semaphore(connection, peer).result()
channel = weft.MemoryChannel(semaphore, peer_inbox, communicator.register_memory(outbox))

# The headers include the standard library's, which NVRTC lacks. CuPy passes an array of one element by value.
swap = cupy.RawKernel(SOURCE, "swap", options=("-std=c++17", f"-I{weft.get_include()}"), backend="nvcc")
handle = channel.device_handle()
swap((1,), (COUNT,), (numpy.frombuffer(handle, dtype=f"V{len(handle)}"), numpy.uint64(outbox.nbytes)))
cupy.cuda.runtime.deviceSynchronize()
communicator.check()
print(f"rank {rank} received {inbox[-1]}")
