// Two ranks swap arrays from inside a kernel, by storing into each other's memory.

#include <weft/gpu_utils.hpp>
#include <weft/memory_channel.hpp>

#include "two_ranks.hpp"

constexpr int kCount = 1024;
constexpr size_t kBytes = kCount * sizeof(int);

__global__ void swap(weft::MemoryChannelDeviceHandle channel, int rank, int* outbox) {
  outbox[threadIdx.x] = 1000 * (rank + 1);
  __syncthreads();
  channel.put(0, kBytes, threadIdx.x, blockDim.x);  // Every thread copies its share to the peer's inbox.
  __syncthreads();
  if (threadIdx.x != 0) return;
  channel.signal();
  channel.wait();  // False if the peer is lost; check() then throws the reason.
}

void runRank(weft::Communicator& communicator, int rank) {
  const int peer = 1 - rank;
  constexpr auto kTransport = weft::Transport::CudaIpc;
  const weft::Buffer outbox(weft::DeviceType::GPU, kBytes);
  const weft::Buffer inbox(weft::DeviceType::GPU, kBytes);
  const weft::Connection connection = communicator.connect(kTransport, peer).get();
  const weft::RegisteredMemory exposed = communicator.registerMemory(inbox.data(), kBytes, kTransport);
  communicator.sendMemory(exposed, peer);
  const weft::RegisteredMemory peerInbox = communicator.recvMemory(peer).get();
  const weft::MemoryChannel channel(communicator.buildSemaphore(connection, peer).get(), peerInbox,
                                    communicator.registerMemory(outbox.data(), kBytes, kTransport));

  swap<<<1, kCount>>>(channel.deviceHandle(), rank, static_cast<int*>(outbox.data()));
  WEFT_CUDA_THROW(cudaDeviceSynchronize());
  communicator.check();

  int received = 0;
  weft::gpuMemcpy(&received, static_cast<int*>(inbox.data()) + kCount - 1, 1);
  std::printf("rank %d received %d\n", rank, received);
}

int main() { return runTwoRanks(runRank); }
