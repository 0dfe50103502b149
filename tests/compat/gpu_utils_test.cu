#include <mscclpp/device.hpp>

// A build without CUDA has no such header to test.
#if defined(MSCCLPP_DEVICE_COMPILE)

#include <mscclpp/concurrency_device.hpp>
#include <mscclpp/gpu_data_types.hpp>
#include <mscclpp/gpu_utils.hpp>
#include <mscclpp/numa.hpp>

#include "support/memory.hpp"

namespace weft::test {
namespace {

static_assert(sizeof(__half) == 2 && sizeof(__nv_bfloat16) == 2);

TEST(CudaHelpers, FailedCallsThrowTheirTextAndCode) {
  runAlone([] {
    EXPECT_NO_THROW(MSCCLPP_CUDATHROW(cudaSuccess));
    EXPECT_NO_THROW(MSCCLPP_CUTHROW(CUDA_SUCCESS));
    EXPECT_THROW(MSCCLPP_CUDATHROW(cudaErrorInvalidValue), mscclpp::CudaError);
    EXPECT_THROW(MSCCLPP_CUTHROW(CUDA_ERROR_INVALID_VALUE), mscclpp::CuError);
    EXPECT_FAILS(MSCCLPP_CUDATHROW(cudaSetDevice(1000)), "cudaSetDevice(1000)", "gpu_utils_test.cu");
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
  POLL_MAYBE_JAILBREAK((mscclpp::atomicLoad<int, ::cuda::thread_scope_system>(gate, ::cuda::memory_order_acquire) == 0),
                       100);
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
    EXPECT_TRUE(POLL_MAYBE_JAILBREAK(cudaStreamQuery(stream) == cudaErrorNotReady, 100));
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
    EXPECT_TRUE(mscclpp::isCuMemMapAllocated(Block::buffer(self, 100).data()));
    EXPECT_FALSE(mscclpp::isCuMemMapAllocated(mscclpp::GpuBuffer<>(100).data()));
    EXPECT_FAILS(MSCCLPP_CUTHROW(CUDA_ERROR_OUT_OF_MEMORY), "out of memory");
    EXPECT_NO_THROW(mscclpp::numaBind(mscclpp::getDeviceNumaNode(self.device.id)));
  });
}

}  // namespace
}  // namespace weft::test

#endif
