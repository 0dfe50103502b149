#include <mscclpp/concurrency_device.hpp>
#include <mscclpp/memory_channel.hpp>

#include "channel/kernel.hpp"

#if defined(MSCCLPP_DEVICE_CUDA) != defined(__CUDACC__) || defined(MSCCLPP_HOST_COMPILE) == defined(__CUDACC__) || \
    defined(MSCCLPP_DEVICE_HIP)
#error "<mscclpp/device.hpp> mistakes the compiler"
#endif

namespace weft::test {
namespace {

static_assert(MSCCLPP_MAJOR == 0 && MSCCLPP_MINOR == 9 && MSCCLPP_PATCH == 0);
static_assert(std::is_same_v<mscclpp::DeviceHandle<mscclpp::SmChannel>, MemoryChannelDeviceHandle>);
static_assert(std::is_same_v<mscclpp::SmDevice2DeviceSemaphore, MemoryDevice2DeviceSemaphore>);
// What `__shared__` variables need.
static_assert(std::is_trivially_default_constructible_v<mscclpp::DeviceSyncer> &&
              std::is_trivially_default_constructible_v<mscclpp::DeviceSemaphore>);

class DeviceHelpers : public LayoutTest {};
WEFT_INSTANTIATE(DeviceHelpers, kCpuThreads, kGpuThreads);

/// A thread's place in a grid.
struct Place {
  int block;
  int blocks;
  int lane;
  int lanes;
};

#if defined(__CUDACC__)
template <class Body>
__global__ void runBlock(Body body, int* failures) {
  const auto lane = static_cast<int>(threadIdx.y * blockDim.x + threadIdx.x);
  const auto lanes = static_cast<int>(blockDim.x * blockDim.y);
  if (!body(Place{static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x), lane, lanes})) atomicAdd(failures, 1);
}
#endif

Block zeroed(const Rank& rank, size_t bytes) {
  const Block block = Block::plain(rank, bytes);
  block.write(Bytes(bytes));
  return block;
}

constexpr int kGpuLanes = 64;

/// Like `Kernel`, with several blocks; on the CPU each is a thread.
template <class Body>
void runGrid(const Rank& rank, int blocks, const Body& body) {
  if (rank.stream == nullptr) {
    return runThreads(blocks, [&](int block) { EXPECT_TRUE(body(Place{block, blocks, 0, 1})); });
  }
#if defined(__CUDACC__)
  const Block failures = zeroed(rank, sizeof(int));
  runBlock<<<blocks, dim3(kGpuLanes / 2, 2), 0, rank.stream>>>(body, reinterpret_cast<int*>(failures.data()));
  EXPECT_EQ(failures.read(), Bytes(sizeof(int)));
#endif
}

#if defined(__CUDACC__)
__device__ mscclpp::DeviceSyncer gpuSyncer;
#endif
[[maybe_unused]] mscclpp::DeviceSyncer cpuSyncer;

/// Each round, every thread writes a word and reads that of a thread in another block.
struct Relay {
  int* words;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Place at) const {
#if WEFT_ON_GPU
    mscclpp::DeviceSyncer& syncer = gpuSyncer;
#else
    mscclpp::DeviceSyncer& syncer = cpuSyncer;
#endif
    bool right = true;
    for (int round = 1; round <= 500; ++round) {
      words[at.block * at.lanes + at.lane] = round;
      right &= syncer.sync(at.blocks);
      right &= words[(at.block + round) % at.blocks * at.lanes + (at.lanes - 1 - at.lane)] == round;
      right &= syncer.sync(at.blocks, -1);
    }
    return right;
  }
};

TEST_P(DeviceHelpers, ASyncerJoinsGridsOfAnySizeRoundAfterRound) {
  run(1, [](Rank& self) {
    const int most = self.stream != nullptr ? 24 : 5;
    const Block words = zeroed(self, most * kGpuLanes * sizeof(int));
    for (const int blocks : {3, 1, most, 2}) runGrid(self, blocks, Relay{reinterpret_cast<int*>(words.data())});
  });
}

struct Tally {
  mscclpp::DeviceSemaphore lock;
  int guarded;
  int opened;
  float halves;
  uint64_t arrivals;
};

/// Block 0 opens the lock. Then every block counts under it, and every thread with atomics.
struct Count {
  static constexpr int kRounds = 200;

  Tally* tally;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Place at) const {
    mscclpp::atomicFetchAdd<float, mscclpp::scopeDevice>(&tally->halves, 0.5F, mscclpp::memoryOrderSeqCst);
    const uint64_t before = mscclpp::atomicFetchAdd(&tally->arrivals, 1, mscclpp::memoryOrderAcqRel);
    bool right = mscclpp::atomicLoad(&tally->arrivals, mscclpp::memoryOrderRelaxed) > before;
    if (at.lane != 0) return right;

    if (at.block == 0) {
      tally->lock.set(1);
      mscclpp::atomicStore(&tally->opened, 1, mscclpp::memoryOrderRelease);
    }
    POLL_MAYBE_JAILBREAK(mscclpp::atomicLoad(&tally->opened, mscclpp::memoryOrderAcquire) == 0, 1);
    MSCCLPP_ASSERT_DEVICE(!right, "only -DDEBUG_BUILD checks this");
    for (int round = 0; round < kRounds; ++round) {
      right &= tally->lock.acquire();
      ++tally->guarded;
      tally->lock.release();
    }
    return right && tally->opened == 1;
  }
};

TEST_P(DeviceHelpers, ASemaphoreAndAtomicsLoseNoCount) {
  run(1, [](Rank& self) {
    constexpr int kBlocks = 6;
    const Block memory = zeroed(self, sizeof(Tally));
    runGrid(self, kBlocks, Count{reinterpret_cast<Tally*>(memory.data())});
    Tally tally{};
    std::memcpy(&tally, memory.read().data(), sizeof tally);
    const int threads = kBlocks * (self.stream != nullptr ? kGpuLanes : 1);
    EXPECT_EQ(tally.guarded, kBlocks * Count::kRounds);
    EXPECT_EQ(tally.arrivals, static_cast<uint64_t>(threads));
    EXPECT_EQ(tally.halves, threads * 0.5F);
  });
}

/// Block 1 unpacks what block 0 packs, and then copies it on.
template <class Packet>
struct Pass {
  const char* source;
  char* packets;
  char* middle;
  char* target;
  uint64_t bytes;
  uint32_t flag;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Place at) const {
    if (at.block == 0) {
      mscclpp::copyToPackets<Packet>(packets, source, bytes, at.lane, at.lanes, flag);
      return true;
    }
    const bool arrived = mscclpp::copyFromPackets<Packet>(middle, packets, bytes, at.lane, at.lanes, flag);
    Lane::join();
    mscclpp::copy<4, false>(target, middle, bytes, at.lane, at.lanes);
    return arrived;
  }
};

TEST_P(DeviceHelpers, CopiesThroughPacketsAreExactAtAnySizeAndAlignment) {
  run(1, [](Rank& self) {
    constexpr size_t kRoom = 8192;
    const Block source = zeroed(self, kRoom);
    const Block packets = zeroed(self, 2 * kRoom);
    const Block middle = zeroed(self, kRoom);
    const Block target = zeroed(self, kRoom);
    uint32_t flag = 0;
    const auto pass = [&](auto packet, size_t bytes) {
      const size_t skew = ++flag % 5;
      const Bytes data = noise(bytes, flag);
      source.write(data, skew);
      for (const Block* block : {&middle, &target}) block->write(Bytes(kRoom, 1));
      runGrid(self, 2,
              Pass<decltype(packet)>{source.data() + skew, packets.data(), middle.data() + 2 * skew, target.data(),
                                     bytes, flag});
      EXPECT_TRUE(sameBytes(middle.read(), patched(Bytes(kRoom, 1), 2 * skew, data))) << bytes;
      EXPECT_TRUE(sameBytes(target.read(), patched(Bytes(kRoom, 1), 0, data))) << bytes;
    };
    for (const size_t bytes : {1, 7, 8, 4096, 4099}) {
      pass(mscclpp::LL16Packet{}, bytes);
      pass(mscclpp::LL8Packet{}, bytes);
    }
  });
}

struct DoubleElement {
  void* array;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Lane /*lane*/) const {
    mscclpp::write<int16_t>(array, 2, 2 * mscclpp::read<int16_t>(array, 1));
    return true;
  }
};

TEST_P(DeviceHelpers, ReadAndWriteCountInElements) {
  run(1, [](Rank& self) {
    const Block array = Block::plain(self, 4 * sizeof(int16_t));
    array.write(bytesOf<int16_t>({1, 300, 3, 4}));
    EXPECT_TRUE(Kernel<DoubleElement>(self)({array.data()}));
    EXPECT_EQ(array.read(), bytesOf<int16_t>({1, 300, 600, 4}));
  });
}

}  // namespace
}  // namespace weft::test
