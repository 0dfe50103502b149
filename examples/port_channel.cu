// Two kernels swap arrays over TCP. One thread asks, and the proxy moves the data, so the peer could be on any host.

#include <weft/gpu_utils.hpp>
#include <weft/port_channel.hpp>

#include "two_ranks.hpp"

constexpr int kCount = 1024;

__global__ void swap(weft::PortChannelDeviceHandle channel, int rank, int* outbox) {
  outbox[threadIdx.x] = 1000 * (rank + 1);
  __syncthreads();
  if (threadIdx.x != 0) return;
  channel.putWithSignal(0, kCount * sizeof(int));
  channel.wait();   // The peer's array is here.
  channel.flush();  // Ours is there, so the outbox may change.
}

void runRank(weft::Communicator& communicator, int rank) {
  const int peer = 1 - rank;
  constexpr auto kTransport = weft::Transport::Ethernet;
  const weft::GpuBuffer<int> outbox(kCount);
  const weft::GpuBuffer<int> inbox(kCount);
  const weft::Connection connection = communicator.connect(kTransport, peer).get();
  const weft::RegisteredMemory exposed = communicator.registerMemory(inbox.data(), inbox.bytes(), kTransport);
  communicator.sendMemory(exposed, peer);

  weft::ProxyService proxy;
  const weft::MemoryId dst = proxy.addMemory(communicator.recvMemory(peer).get());
  const weft::MemoryId src = proxy.addMemory(communicator.registerMemory(outbox.data(), outbox.bytes(), kTransport));
  const weft::PortChannel channel = proxy.portChannel(proxy.buildAndAddSemaphore(communicator, connection), dst, src);
  proxy.startProxy();

  swap<<<1, kCount>>>(channel.deviceHandle(), rank, outbox.data());
  WEFT_CUDA_THROW(cudaDeviceSynchronize());
  proxy.check();

  int received = 0;
  weft::gpuMemcpy(&received, inbox.data() + kCount - 1, 1);
  std::printf("rank %d received %d\n", rank, received);
}

int main() { return runTwoRanks(runRank); }
