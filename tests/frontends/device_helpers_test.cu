#include <mscclpp/concurrency_device.hpp>
#include <mscclpp/memory_channel.hpp>
#include <mscclpp/port_channel.hpp>

#include "channel/kernel.hpp"

#if defined(MSCCLPP_DEVICE_COMPILE)
#include <mscclpp/gpu_data_types.hpp>
#include <mscclpp/gpu_utils.hpp>
#include <mscclpp/numa.hpp>
#include <optional>
#endif

#if defined(MSCCLPP_DEVICE_CUDA) != defined(__CUDACC__) || defined(MSCCLPP_DEVICE_HIP) != defined(__HIP__) || \
    defined(MSCCLPP_HOST_COMPILE) == WEFT_COMPILES_KERNELS
#error "<mscclpp/device.hpp> mistakes the compiler"
#endif

namespace weft::test {
namespace {

static_assert(std::is_same_v<mscclpp::DeviceHandle<mscclpp::SmChannel>, MemoryChannelDeviceHandle>);
static_assert(std::is_same_v<mscclpp::DeviceHandle<mscclpp::ProxyChannel>, mscclpp::PortChannelDeviceHandle>);
static_assert(std::is_same_v<mscclpp::DeviceHandle<mscclpp::BaseProxyChannel>, mscclpp::BasePortChannelDeviceHandle>);
static_assert(std::is_same_v<mscclpp::SmDevice2DeviceSemaphore, MemoryDevice2DeviceSemaphore>);
static_assert(std::is_convertible_v<mscclpp::PortChannel*, mscclpp::BasePortChannel*>);
static_assert(std::is_same_v<decltype(mscclpp::DEFAULT_FIFO_SIZE), const size_t>);
static_assert(std::is_union_v<mscclpp::LL16Packet> && std::is_trivially_default_constructible_v<mscclpp::LL16Packet> &&
              std::is_copy_assignable_v<mscclpp::LL16Packet> && sizeof(mscclpp::LL16Packet) == 16 &&
              sizeof(mscclpp::LL8Packet) == 8);
static_assert(mscclpp::DeviceSyncer::NumCounters == 3);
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

#if WEFT_COMPILES_KERNELS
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
#if WEFT_COMPILES_KERNELS
  const Block failures = zeroed(rank, sizeof(int));
  runBlock<<<blocks, dim3(kGpuLanes / 2, 2), 0, rank.stream>>>(body, reinterpret_cast<int*>(failures.data()));
  EXPECT_EQ(failures.read(), Bytes(sizeof(int)));
#endif
}

#if WEFT_COMPILES_KERNELS
[[maybe_unused]] __device__ mscclpp::DeviceSyncer gpuSyncer;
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

/// Builds a channel's handle, and swaps packets and signals by way of the names that lie below the usual calls.
struct UseParts {
  static constexpr uint64_t kBytes = 8192;

  mscclpp::SmDevice2DeviceSemaphoreDeviceHandle semaphore;
  void* dst;
  char* src;
  mscclpp::LL16Packet* inbox;

  MSCCLPP_HOST_DEVICE_INLINE bool operator()(Lane lane) const {
    const mscclpp::SmChannelDeviceHandle channel(semaphore, dst, src, inbox);
    channel.putPackets(0, 0, kBytes, lane.id, lane.count, 5);
    bool right = channel.getPackets<mscclpp::LL16Packet>(0, kBytes, kBytes, lane.id, lane.count, 5);
    Lane::join();
    mscclpp::copyHelper<uint64_t>(src + 2 * kBytes, src + kBytes, kBytes, lane.id, lane.count);
    Lane::join();
    auto* words = reinterpret_cast<int*>(src + 2 * kBytes);
    constexpr uint64_t kWords = kBytes / sizeof(int);
    mscclpp::detail::copy<int>(words + kWords, words, kWords, lane.id, lane.count);
    if (lane.id != 0) return right;
    right &= inbox->raw_.y == (uint64_t{5} << 32U | inbox->data2) && mscclpp::LL8Packet(1, 2).raw_ == 0x200000001;

    const mscclpp::BaseMemoryChannelDeviceHandle base(semaphore);
    base.signal();
    mscclpp::atomicFetchAdd(semaphore.remoteInboundToken, 1, mscclpp::memoryOrderRelease);
    const uint64_t wanted = semaphore.incExpectedInbound();
    OR_POLL_MAYBE_JAILBREAK(semaphore.loadInboundRelaxed() < wanted, right, 100)
    POLL_MAYBE_JAILBREAK(mscclpp::atomicLoad(semaphore.inboundToken, mscclpp::memoryOrderAcquire) < 2, 100)
    right &= wanted == 1 && semaphore.loadInbound() == 2 && semaphore.loadExpectedInbound() == 1 && base.wait();
    return right && !base.poll() &&
           mscclpp::atomicLoad(semaphore.expectedInboundToken, mscclpp::memoryOrderRelaxed) == 2;
  }
};

struct OpenChannel : mscclpp::MemoryChannel {
  explicit OpenChannel(const MemoryChannel& channel) : MemoryChannel(channel) {}
  using MemoryChannel::semaphore_;
};

TEST_P(DeviceHelpers, HandlesAreBuiltFromPartsAndShowTheirCounts) {
  run(2, [](Rank& self) {
    constexpr uint64_t kBytes = UseParts::kBytes;
    const ChannelPair pair(self);
    pair.source.write(noise(kBytes, self.rank));
    const UseParts body{OpenChannel(pair.channel).semaphore_->deviceHandle(), pair.handle.dst_, pair.source.data(),
                        reinterpret_cast<mscclpp::LL16Packet*>(pair.inbox.data())};
    EXPECT_TRUE(Kernel<UseParts>(self)(body, 1024));
    self.settle();
    EXPECT_TRUE(sameBytes(pair.source.read(3 * kBytes, kBytes), noise(kBytes, pair.peer)));
    self.settle();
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

// The helpers that need the toolkit. They share this file because each CUDA file is slow to build and to lint.
#if defined(MSCCLPP_DEVICE_COMPILE)

#if defined(MSCCLPP_DEVICE_HIP)
static_assert(sizeof(__half) == 2 && sizeof(hip_bfloat16) == 2);
#else
static_assert(sizeof(__half) == 2 && sizeof(__nv_bfloat16) == 2);
#endif

TEST(CudaHelpers, FailedCallsThrowTheirTextAndCode) {
  runAlone([] {
    EXPECT_NO_THROW(MSCCLPP_CUDATHROW(cudaSuccess));
    EXPECT_NO_THROW(MSCCLPP_CUTHROW(CUDA_SUCCESS));
    EXPECT_THROW(MSCCLPP_CUDATHROW(cudaErrorInvalidValue), mscclpp::CudaError);
    EXPECT_THROW(MSCCLPP_CUTHROW(CUDA_ERROR_INVALID_VALUE), mscclpp::CuError);
    EXPECT_FAILS(MSCCLPP_CUDATHROW(cudaSetDevice(1000)), "cudaSetDevice(1000)", "device_helpers_test.cu");
    EXPECT_FAILS(MSCCLPP_CUTHROW(CUDA_ERROR_OUT_OF_MEMORY), "CUDA_ERROR_OUT_OF_MEMORY", "error 2");
    EXPECT_FAILS(mscclpp::GpuBuffer<double>(SIZE_MAX / 4), "do not fit");
    int onTheStack = 0;
    EXPECT_FALSE(mscclpp::isCuMemMapAllocated(&onTheStack));
    EXPECT_FALSE(mscclpp::isNvlsSupported());
  });
}

class GpuUtils : public LayoutTest {};
WEFT_INSTANTIATE(GpuUtils, kGpuProcesses);

template <class T>
std::vector<T> contentsOf(const T* memory, size_t count) {
  std::vector<T> contents(count);
  mscclpp::gpuMemcpy(contents.data(), memory, count);
  return contents;
}

TEST_P(GpuUtils, MemoryIsZeroedEvenWhereItWasUsedBefore) {
  run(1, [](Rank& self) {
    constexpr size_t kCount = 1000;
    const std::vector<int> zeros(kCount);
    const mscclpp::GpuBuffer<> neighbour(1);  // Keeps the page, and what was left in it.
    for (int round = 0; round < 3; ++round) {
      const mscclpp::GpuBuffer<int> buffer(kCount);
      EXPECT_EQ(buffer.nelems(), kCount);
      EXPECT_EQ(buffer.bytes(), kCount * sizeof(int));
      EXPECT_EQ(buffer.deviceId(), self.device.id);
      const auto unique = mscclpp::detail::gpuCallocUnique<int>(kCount);
      const auto shared = mscclpp::detail::gpuCallocShared<int>(kCount);
      const auto hostUnique = mscclpp::detail::gpuCallocHostUnique<int>(kCount);
      const auto hostShared = mscclpp::detail::gpuCallocHostShared<int>(kCount);
      for (int* memory : {buffer.data(), unique.get(), shared.get(), hostUnique.get(), hostShared.get()}) {
        EXPECT_EQ(contentsOf(memory, kCount), zeros);
        mscclpp::gpuMemset(memory, 0xff, kCount * sizeof(int));
        EXPECT_EQ(contentsOf(memory, kCount), std::vector<int>(kCount, -1));
      }
    }
    EXPECT_EQ(mscclpp::GpuBuffer<int>(0).data(), nullptr);
  });
}

TEST_P(GpuUtils, CopiesOfABufferShareItsMemory) {
  run(1, [](Rank& self) {
    const std::vector<int> values{1, 2, 3};
    std::shared_ptr<int> kept;
    {
      const mscclpp::GpuBuffer<int> buffer(values.size());
      const std::vector<mscclpp::GpuBuffer<int>> copies(1, buffer);
      mscclpp::gpuMemcpyAsync(buffer.data(), values.data(), values.size(), self.stream, cudaMemcpyHostToDevice);
      self.finish();
      kept = copies[0].memory();
    }
    EXPECT_EQ(contentsOf(kept.get(), values.size()), values);
  });
}

MSCCLPP_DEVICE_INLINE void awaitRelease(int* gate) {
#if defined(MSCCLPP_DEVICE_CUDA)
  POLL_MAYBE_JAILBREAK((mscclpp::atomicLoad<int, ::cuda::thread_scope_system>(gate, ::cuda::memory_order_acquire) == 0),
                       100);
#else
  POLL_MAYBE_JAILBREAK(mscclpp::atomicLoad(gate, __ATOMIC_ACQUIRE) == 0, 100);
#endif
}

__device__ mscclpp::DeviceSemaphore twoPermits(2);

__global__ void holdStream(int* gate) {
  awaitRelease(gate);
  if (twoPermits.acquire() && twoPermits.acquire()) *gate = 2;
}

TEST_P(GpuUtils, AllocatingAndCopyingWaitForNoStreamOfTheUsers) {
  run(1, [](Rank& /*self*/) {
    const auto gate = mscclpp::detail::gpuCallocHostUnique<int>();
    const mscclpp::GpuBuffer<int> first(100);
    cudaStream_t stream = mscclpp::gpuStreamPool()->getStream();  // It is back in the pool, and about to be busy.
    holdStream<<<1, 1, 0, stream>>>(gate.get());
    const mscclpp::GpuBuffer<int> second(100);
    mscclpp::gpuMemcpy(first.data(), second.data(), 100, cudaMemcpyDeviceToDevice);
    EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
    mscclpp::atomicStore(gate.get(), 1, mscclpp::memoryOrderRelease);
    EXPECT_TRUE(WEFT_POLL_WHILE(cudaStreamQuery(stream) == cudaErrorNotReady, 100));
    MSCCLPP_CUDATHROW(cudaStreamSynchronize(stream));
    EXPECT_EQ(*gate, 2);
  });
}

TEST_P(GpuUtils, AllocatingAndFreeingBreakNoCapture) {
  run(1, [](Rank& self) {
    std::optional<mscclpp::GpuBuffer<int>> buffer;
    const auto work = [&] {
      buffer.emplace(2);
      mscclpp::gpuMemset(buffer->data(), 0xff, sizeof(int));
      mscclpp::gpuMemcpyAsync(buffer->data() + 1, buffer->data(), 1, self.stream);
      EXPECT_NE(mscclpp::detail::gpuCallocUnique<int>(), nullptr);
      EXPECT_NE(mscclpp::detail::gpuCallocHostUnique<int>(), nullptr);
      const mscclpp::AvoidCudaGraphCaptureGuard outsideCaptures;
      EXPECT_NE(gpu::allocate(gpu::Allocator::Malloc, 1), nullptr);
    };
    const auto replay = gpu::capture(self.stream, work, true);
    EXPECT_EQ(contentsOf(buffer->data(), 2), (std::vector{-1, 0}));
    replay();
    self.finish();
    EXPECT_EQ(contentsOf(buffer->data(), 2), (std::vector{-1, -1}));
  });
}

TEST_P(GpuUtils, StreamsHaveOneHolderAtATime) {
  run(1, [](Rank& self) {
    const auto flagsOf = [](cudaStream_t stream) {
      unsigned flags = 0;
      MSCCLPP_CUDATHROW(cudaStreamGetFlags(stream, &flags));
      return flags;
    };
    mscclpp::CudaStreamWithFlags owned;
    EXPECT_TRUE(owned.empty());
    owned.set(cudaStreamNonBlocking);
    EXPECT_EQ(flagsOf(owned), unsigned{cudaStreamNonBlocking});
    EXPECT_EQ(owned.deviceId(), self.device.id);
    EXPECT_FAILS(owned.set(cudaStreamDefault), "already");
    EXPECT_FALSE(mscclpp::CudaStreamWithFlags(cudaStreamDefault).empty());

    const auto pool = mscclpp::gpuStreamPool();
    const auto held = pool->getStream();
    cudaStream_t returned = pool->getStream();
    EXPECT_NE(returned, static_cast<cudaStream_t>(held));
    EXPECT_EQ(static_cast<cudaStream_t>(pool->getStream()), returned);
    pool->clear();
    EXPECT_EQ(flagsOf(held), unsigned{cudaStreamNonBlocking});
  });
}

TEST_P(GpuUtils, AGuardRestoresTheDevice) {
  run(1, [](Rank& self) {
    {
      const mscclpp::CudaDeviceGuard last(gpu::count() - 1);
      const mscclpp::CudaDeviceGuard same(-1);
      EXPECT_EQ(gpu::current(), gpu::count() - 1);
    }
    EXPECT_FAILS(mscclpp::CudaDeviceGuard{1000}, "cudaSetDevice");
    EXPECT_EQ(gpu::current(), self.device.id);
  });
}

TEST_P(GpuUtils, TheDriverAnswersWithoutBeingLinked) {
  run(1, [](Rank& self) {
    EXPECT_EQ(mscclpp::isCuMemMapAllocated(Block::buffer(self, 100).data()), !WEFT_FOR_AMD);
    EXPECT_FALSE(mscclpp::isCuMemMapAllocated(mscclpp::GpuBuffer<>(100).data()));
    EXPECT_NO_THROW(mscclpp::numaBind(mscclpp::getDeviceNumaNode(self.device.id)));
  });
}

#endif

}  // namespace
}  // namespace weft::test
