// Two kernels add up their numbers, round after round, with packets: data that carries its own flag, and so needs no
// signal and no fence.

#include <weft/gpu_utils.hpp>
#include <weft/memory_channel.hpp>

#include "two_ranks.hpp"

constexpr uint32_t kCount = 256;

__global__ void addUp(weft::MemoryChannelDeviceHandle channel, int rank, uint32_t* values) {
  values[threadIdx.x] = rank + 1;
  for (uint32_t round = 1; round <= 10; ++round) {
    // The round is the flag. The peer may be one round ahead, so rounds take turns between two halves of the buffer.
    const uint32_t half = round % 2 * kCount;
    channel.putPackets<weft::LL8Packet>(half * sizeof(weft::LL8Packet), 0, kCount * sizeof(uint32_t), threadIdx.x,
                                        blockDim.x, round);
    values[threadIdx.x] += channel.unpackPacket<weft::LL8Packet>(half + threadIdx.x, round);
  }
}

void runRank(weft::Communicator& communicator, int rank) {
  const int peer = 1 - rank;
  constexpr auto kTransport = weft::Transport::CudaIpc;
  const weft::GpuBuffer<uint32_t> values(kCount);
  const weft::Buffer packets(weft::DeviceType::GPU, sizeof(weft::LL8Packet) * 2 * kCount);  // Zeroed: no flag is set.
  const weft::Connection connection = communicator.connect(kTransport, peer).get();
  const weft::RegisteredMemory exposed = communicator.registerMemory(packets.data(), packets.size(), kTransport);
  communicator.sendMemory(exposed, peer);
  const weft::RegisteredMemory peerPackets = communicator.recvMemory(peer).get();
  const weft::MemoryChannel channel(communicator.buildSemaphore(connection, peer).get(), peerPackets,
                                    communicator.registerMemory(values.data(), values.bytes(), kTransport),
                                    packets.data());

  addUp<<<1, kCount>>>(channel.deviceHandle(), rank, values.data());
  WEFT_CUDA_THROW(cudaDeviceSynchronize());
  communicator.check();

  uint32_t last = 0;
  weft::gpuMemcpy(&last, values.data() + kCount - 1, 1);
  std::printf("rank %d has %u\n", rank, last);
}

int main() { return runTwoRanks(runRank); }
