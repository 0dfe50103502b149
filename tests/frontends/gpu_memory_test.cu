// MSCCL++'s allocations, the texts of its checks, and its bulk copies.

#include <mscclpp/bulk_device.hpp>

#include "base/errors.hpp"
#include "channel/kernel.hpp"

#if defined(MSCCLPP_DEVICE_COMPILE)
#include <mscclpp/gpu_utils.hpp>

namespace weft::test::gpu_memory {
namespace {

namespace theirs = mscclpp::detail;

static_assert(sizeof(mscclpp::BulkBarrier) == 8 && alignof(mscclpp::BulkBarrier) == 8);
static_assert(std::is_same_v<decltype(theirs::gpuCallocUnique<int>()), std::unique_ptr<int, theirs::GpuDeleter<int>>> &&
              std::is_same_v<decltype(theirs::gpuCallocHostUnique<int>()), theirs::UniqueGpuHostPtr<int>>);
static_assert(CUDA_NVLS_API_AVAILABLE == 0);

// These compile only if each name stands for one of HIP's there.
using RuntimeTypes =
    std::tuple<CUdeviceptr, CUmemAccessDesc, CUmemAllocationGranularity_flags, CUmemAllocationHandleType,
               CUmemAllocationProp, CUmemGenericAllocationHandle, CUmemLocation, cudaIpcMemHandle_t>;
using RuntimeValues = decltype(std::make_tuple(
    CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_NOT_SUPPORTED,
    CU_MEM_ACCESS_FLAGS_PROT_NONE, CU_MEM_ACCESS_FLAGS_PROT_READ, CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
    CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_ALLOC_GRANULARITY_MINIMUM, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED,
    CU_MEM_HANDLE_TYPE_NONE, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CU_MEM_LOCATION_TYPE_DEVICE,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, cuMemAddressFree, cuMemAddressReserve,
    cuMemCreate, cuMemExportToShareableHandle, cuMemGetAccess, cuMemGetAddressRange, cuMemGetAllocationGranularity,
    cuMemGetAllocationPropertiesFromHandle, cuMemImportFromShareableHandle, cuMemMap, cuMemRelease,
    cuMemRetainAllocationHandle, cuMemSetAccess, cuMemUnmap, cuPointerGetAttribute, cudaDevAttrComputeCapabilityMajor,
    cudaDevAttrComputeCapabilityMinor, cudaDeviceCanAccessPeer, cudaDeviceEnablePeerAccess, cudaDeviceGetPCIBusId,
    cudaErrorContextIsDestroyed, cudaErrorInvalidDevice, cudaErrorNotSupported, cudaErrorPeerAccessAlreadyEnabled,
    cudaGraphCreate, cudaHostAllocWriteCombined, cudaIpcCloseMemHandle, cudaIpcGetMemHandle,
    cudaIpcMemLazyEnablePeerAccess, cudaIpcOpenMemHandle, cudaStreamCaptureStatusInvalidated, cuGetErrorString,
    cudaMemcpyToSymbolAsync(static_cast<const void*>(nullptr), nullptr, 0, 0, cudaMemcpyDefault, nullptr)));

template <class T>
std::vector<T> download(const T* memory, size_t count) {
  std::vector<T> values(count);
  theirs::gpuMemcpy(values.data(), memory, count * sizeof(T));
  return values;
}

std::string textOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const mscclpp::BaseError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

TEST(RuntimeChecks, AFailedCallIsQuotedInMscclppsForm) {
  const bool hasDriver = whyNoGpu().empty();
  runAlone([&] {
    weft::detail::useMscclppTexts(true);
    const cudaError_t result = cudaErrorMemoryAllocation;
    const std::string place = std::string(__FILE__) + ":" + std::to_string(__LINE__ + 1);
    const std::string text = textOf([&] { MSCCLPP_CUDATHROW(result); });
    EXPECT_EQ(text, "Call to result failed. " + place + " (Cuda failure: " + cudaGetErrorString(result) + ")");
    const std::string reason = hasDriver ? cudaGetErrorString(result) : "";
    EXPECT_FAILS(MSCCLPP_CUTHROW(CUDA_ERROR_OUT_OF_MEMORY), "Call to ", " (Cu failure: " + reason);
  });
}

class GpuMemory : public LayoutTest {};
WEFT_INSTANTIATE(GpuMemory, kGpuThreads);

TEST_P(GpuMemory, EachKindOfAllocationIsZeroedAndUsable) {
  run(1, [](Rank& self) {
    constexpr size_t kBytes = 1000;
    constexpr size_t kGranule = 4 << 20;
    constexpr size_t kAlignment = 64 << 20;
    const auto check = [&](void* memory, size_t offset = 0) {
      char* bytes = static_cast<char*>(memory) + offset;
      EXPECT_EQ(download(bytes, kBytes), Bytes(kBytes));
      const Bytes written = noise(kBytes, 1);
      theirs::gpuMemcpyAsync(bytes, written.data(), kBytes, self.stream);
      self.finish();
      EXPECT_EQ(download(bytes, kBytes), written);
    };
    void* plain = theirs::gpuCalloc(kBytes);
    check(plain);
    EXPECT_EQ(theirs::gpuIdFromAddress(plain), self.device.id);
    EXPECT_EQ(theirs::gpuIdFromAddress(Bytes(1).data()), -1);
    theirs::gpuFree(plain);
    void* pinned = theirs::gpuCallocHost(kBytes, cudaHostAllocMapped);
    check(pinned);
    theirs::gpuFreeHost(pinned);
    check(theirs::gpuCallocHostShared<char>(kBytes, cudaHostAllocMapped | cudaHostAllocWriteCombined).get());
    check(mscclpp::GpuBuffer<>(kBytes, mscclpp::GpuBufferGranularity::MultiCastRecommended).data());

    auto mapped = theirs::gpuCallocPhysicalUnique<char>(1, kGranule, kAlignment);
    char* address = mapped.get();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % kAlignment, 0U);
    check(address, kGranule - kBytes);
    EXPECT_EQ(mscclpp::isCuMemMapAllocated(address), !WEFT_FOR_AMD);
    mapped.reset();
    EXPECT_EQ(mapped.get_deleter().mapping.data(), nullptr);
    check(theirs::gpuCallocPhysicalShared<int>(kBytes).get());
    EXPECT_FAILS(theirs::gpuCallocPhysicalUnique<char>(1, SIZE_MAX), "does not fit");
#if WEFT_FOR_AMD
    check(theirs::gpuCallocUncachedShared<char>(kBytes).get());
#endif

    EXPECT_EQ(mscclpp::gpuStreamPool()->getStream().deviceId(), self.device.id);
    mscclpp::CudaStreamWithFlags first(cudaStreamNonBlocking);
    cudaStream_t stream = first.stream_;
    const mscclpp::CudaStreamWithFlags second(std::move(first));
    EXPECT_EQ(second.stream_, stream);
    EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
  });
}

constexpr uint32_t kThreads = 1024;
constexpr uint32_t kRounds = 5;
constexpr uint32_t kWords = kThreads * kRounds;

/// Each round loads a tile, adds 1 to its words, stores it, and adds it to `sums`. Without bulk copies it does nothing.
__global__ void copyTiles([[maybe_unused]] const uint32_t* source, [[maybe_unused]] uint32_t* copies,
                          [[maybe_unused]] uint32_t* sums, [[maybe_unused]] float* floats,
                          [[maybe_unused]] __bfloat16* halves, int* status) {
#if MSCCLPP_BULK_AVAILABLE
  constexpr uint32_t kTileBytes = kThreads * sizeof(uint32_t);
  __shared__ mscclpp::BulkBarrier loaded;
  __shared__ mscclpp::VectorType<uint32_t, 4> storage[kThreads / 4];
  uint32_t* tile = storage[0];
  const bool leads = threadIdx.x == 0;
  if (leads) loaded.init(2);
  __syncshm();
  if (loaded.poll(0)) *status = -1;
  __syncshm();

  uint32_t phase = 0;
  for (uint32_t first = 0; first < kWords; first += kThreads) {
    // Two threads load a half each.
    if (leads) {
      loaded.arriveAndExpect(kTileBytes / 2);
      mscclpp::bulkLoad(tile, source + first, kTileBytes / 2, loaded);
    } else if (threadIdx.x == kThreads / 2) {
      loaded.expect(kTileBytes / 2);
      mscclpp::bulkLoad(tile + kThreads / 2, source + first + kThreads / 2, kTileBytes / 2, loaded);
      loaded.arrive();
    }
    loaded.wait(phase);
    ++tile[threadIdx.x];
    mscclpp::bulkFence();
    __syncshm();
    if (leads) {
      mscclpp::bulkStore(copies + first, tile, kTileBytes);
      mscclpp::bulkReduceStore<uint32_t>(sums, tile, kTileBytes);
      mscclpp::bulkStoreCommit();
      mscclpp::bulkStoreWaitSource();
    }
    __syncshm();
  }

  tile[threadIdx.x] = 0x40004000;  // Two bfloat16 of 2, or a float of 2 + 1/256.
  mscclpp::bulkFence();
  __syncshm();
  if (!leads) return;
  for (int time = 0; time < 3; ++time) {
    mscclpp::bulkReduceStore<float>(floats, tile, 16);
    mscclpp::bulkReduceStore<__nv_bfloat16, mscclpp::BulkRedOp::Add>(halves, tile, 16);
    mscclpp::bulkStoreCommit();
    mscclpp::bulkStoreWait<1>();
  }
  mscclpp::bulkStoreWait();
  loaded.invalidate();
  if (*status == 0 && phase == kRounds % 2) *status = 1;
#else
  __syncshm();
  *status = 2;
#endif
}

__global__ void awaitMissingBytes() {
#if MSCCLPP_BULK_AVAILABLE
  __shared__ mscclpp::BulkBarrier barrier;
  barrier.init();
  barrier.arriveAndExpect(16);
  uint32_t phase = 0;
  barrier.wait(phase);
#endif
}

TEST_P(GpuMemory, BulkCopiesLoadStoreAndAdd) {
  run(1, [](Rank& self) {
    std::vector<uint32_t> words(kWords), wantedCopies(kWords), wantedSums(kThreads);
    for (uint32_t i = 0; i < kWords; ++i) {
      words[i] = i * 2654435761U;
      wantedCopies[i] = words[i] + 1;
      wantedSums[i % kThreads] += words[i] + 1;
    }
    const mscclpp::GpuBuffer<uint32_t> source(kWords), copies(kWords), sums(kThreads);
    const mscclpp::GpuBuffer<float> floats(5);
    const mscclpp::GpuBuffer<uint16_t> halves(9);
    const mscclpp::GpuBuffer<int> status(1);
    mscclpp::gpuMemcpy(source.data(), words.data(), kWords);
    copyTiles<<<1, kThreads, 0, self.stream>>>(source.data(), copies.data(), sums.data(), floats.data(),
                                               reinterpret_cast<__bfloat16*>(halves.data()), status.data());
    MSCCLPP_CUDATHROW(cudaGetLastError());
    self.finish();
    const int outcome = download(status.data(), 1)[0];
    cudaFuncAttributes compiled{};
    MSCCLPP_CUDATHROW(cudaFuncGetAttributes(&compiled, reinterpret_cast<const void*>(copyTiles)));
    if (WEFT_FOR_AMD || compiled.ptxVersion < 90) {
      EXPECT_EQ(outcome, 2);
      return;
    }
    EXPECT_TRUE(mscclpp::isBulkSupported());
    EXPECT_EQ(outcome, 1);
    EXPECT_EQ(download(copies.data(), kWords), wantedCopies);
    EXPECT_EQ(download(sums.data(), kThreads), wantedSums);
    constexpr float kSum = 6 + 3.0F / 256;
    EXPECT_EQ(download(floats.data(), 5), (std::vector<float>{kSum, kSum, kSum, kSum, 0}));
    std::vector<uint16_t> sixes(8, 0x40c0);
    sixes.push_back(0);
    EXPECT_EQ(download(halves.data(), 9), sixes);

    const Team team(self.bootstrap, {self.device, std::chrono::milliseconds(100)});
    awaitMissingBytes<<<1, 1, 0, self.stream>>>();
    self.finish();
    EXPECT_FAILS(team.check(), "phase 0 of a BulkBarrier");
  });
}

}  // namespace
}  // namespace weft::test::gpu_memory

#endif
