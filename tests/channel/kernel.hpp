#pragma once

// Runs the same device code as a kernel on a GPU rank, and as a plain call on a CPU rank.

#include <atomic>
#include <weft/memory_channel.hpp>

#include "support/memory.hpp"

#if WEFT_COMPILES_KERNELS
#include <weft/cuda/runtime.hpp>
#endif

namespace weft::test {

struct Lane {
  uint32_t id;
  uint32_t count;
  uint32_t block = 0;
  uint32_t blocks = 1;

  WEFT_DEVICE_INLINE static void join() {
#if WEFT_ON_GPU
    __syncthreads();
#endif
  }
};

#if WEFT_COMPILES_KERNELS
template <class Body>
__global__ void runBody(Body body, int* failures) {
  if (failures != nullptr && !body(Lane{threadIdx.x, blockDim.x, blockIdx.x, gridDim.x})) atomicAdd(failures, 1);
}
#endif

/// A `Body` is called by each lane, and returns whether all went as it expected.
template <class Body>
class Kernel {
 public:
  /// Collective: a kernel's first launch can wait for those of other ranks in the process, so all make an empty one
  /// first.
  explicit Kernel(const Rank& rank) : rank_(rank), failures_(Block::plain(rank, sizeof(int))) {
#if WEFT_COMPILES_KERNELS
    if (rank.stream != nullptr) runBody<<<1, 1, 0, rank.stream>>>(Body{}, nullptr);
#endif
    // Not before each launch, where the copy might be held up by the kernel of a rank that waits for this one.
    failures_.write(Bytes(sizeof(int)));
    rank.settle();
  }

  /// `meanwhile` runs on this thread while a GPU's kernel does.
  bool operator()(const Body& body, uint32_t lanes = 1, const std::function<void()>& meanwhile = nullptr) const {
    return rank_.stream == nullptr ? body(Lane{0, 1}) : launch(body, 1, lanes, meanwhile);
  }

  /// On the CPU, each block is a thread.
  bool inBlocks(const Body& body, uint32_t blocks, uint32_t lanes) const {
    if (rank_.stream != nullptr) return launch(body, blocks, lanes, nullptr);
    std::atomic<uint32_t> passed = 0;
    runThreads(static_cast<int>(blocks), [&](uint32_t block) { passed += body(Lane{0, 1, block, blocks}) ? 1 : 0; });
    return passed == blocks;
  }

 private:
  bool launch([[maybe_unused]] const Body& body, [[maybe_unused]] uint32_t blocks, [[maybe_unused]] uint32_t lanes,
              const std::function<void()>& meanwhile) const {
#if WEFT_COMPILES_KERNELS
    runBody<<<blocks, lanes, 0, rank_.stream>>>(body, reinterpret_cast<int*>(failures_.data()));
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
#endif
    if (meanwhile) meanwhile();
    if (failures_.read() == Bytes(sizeof(int))) return true;
    failures_.write(Bytes(sizeof(int)));
    return false;
  }

  const Rank& rank_;
  Block failures_;
};

/// A channel from this rank's `source` to the peer's `inbox`, which is also the packet buffer.
struct ChannelPair : Pair {
  static constexpr size_t kBytes = 256 << 10;

  explicit ChannelPair(const Rank& rank)
      : Pair(rank), source(Block::plain(rank, kBytes)), inbox(Block::buffer(rank, kBytes)) {
    const RegisteredMemory remote = exchange(inbox).second;
    channel = MemoryChannel(communicator.buildSemaphore(connection, peer).get(), remote,
                            communicator.registerMemory(source.data(), kBytes, transport), inbox.data());
    handle = deviceHandle(channel);
  }

  Block source;
  Block inbox;
  MemoryChannel channel;
  DeviceHandle<MemoryChannel> handle{};
};

}  // namespace weft::test
