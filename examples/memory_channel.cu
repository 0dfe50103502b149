// Two ranks swap arrays from inside a kernel. They are threads here, to keep the example in one piece.

#include <cstdio>
#include <future>
#include <weft/memory_channel.hpp>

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

void runRank(int rank, const weft::UniqueId& id) {
  const int peer = 1 - rank;
  auto bootstrap = std::make_shared<weft::TcpBootstrap>(rank, 2);
  bootstrap->initialize(id);
  weft::Communicator communicator(bootstrap);

  constexpr auto kTransport = weft::Transport::CudaIpc;
  const weft::Buffer outbox(weft::DeviceType::GPU, kBytes);
  const weft::Buffer inbox(weft::DeviceType::GPU, kBytes);
  const weft::Connection connection = communicator.connect(kTransport, peer).get();
  communicator.sendMemory(communicator.registerMemory(inbox.data(), kBytes, kTransport), peer);
  const weft::RegisteredMemory peerInbox = communicator.recvMemory(peer).get();
  const weft::MemoryChannel channel(communicator.buildSemaphore(connection, peer).get(), peerInbox,
                                    communicator.registerMemory(outbox.data(), kBytes, kTransport));

  swap<<<1, kCount, 0, cudaStreamPerThread>>>(channel.deviceHandle(), rank, static_cast<int*>(outbox.data()));
  const cudaError_t status = cudaStreamSynchronize(cudaStreamPerThread);
  if (status != cudaSuccess) throw weft::CudaError(cudaGetErrorString(status), status);
  communicator.check();

  int received = 0;
  cudaMemcpy(&received, static_cast<int*>(inbox.data()) + kCount - 1, sizeof received, cudaMemcpyDeviceToHost);
  std::printf("rank %d received %d\n", rank, received);
}

int main() try {
  const weft::UniqueId id = weft::TcpBootstrap::createUniqueId();
  auto other = std::async(std::launch::async, runRank, 1, id);
  runRank(0, id);
  other.get();
  return 0;
} catch (const weft::BaseError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
