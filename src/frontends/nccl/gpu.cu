#include <algorithm>
#include <optional>
#include <utility>
#include <weft/buffer.hpp>
#include <weft/cuda/guards.hpp>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"
#include "platform/graph_memory.hpp"

namespace weft::nccl {

namespace {

constexpr size_t kThreads = 512;
constexpr size_t kMaxBlocks = 4096;

#if WEFT_FOR_AMD

class OnGpu {
 public:
  explicit OnGpu(int device) : device_(device) {}

 private:
  CudaDeviceGuard device_;
  AvoidCudaGraphCaptureGuard outsideCaptures_;
};

bool meansNoGpu(hipError_t result) { return result == hipErrorNoDevice; }

#else

struct ContextCalls {
  decltype(&cuCtxGetCurrent) get = detail::findDriverFunction<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(&cuCtxSetCurrent) set = detail::findDriverFunction<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
};

const ContextCalls& contextCalls() {
  static const ContextCalls kCalls;
  if (kCalls.get == nullptr || kCalls.set == nullptr) refuse(Result::CudaError, "the NVIDIA driver is not usable");
  return kCalls;
}

CUcontext currentContext() {
  CUcontext context = nullptr;
  WEFT_CU_THROW(contextCalls().get(&context));
  return context;
}

/// Unlike `CudaDeviceGuard` it restores the context, and so opens none on GPU 0 for a thread that had none.
class OnGpu {
 public:
  explicit OnGpu(int device) {
    WEFT_CUDA_THROW(cudaSetDevice(device));
    outsideCaptures_.emplace();  // Only now: without a context, the runtime would open one.
  }
  ~OnGpu() {
    outsideCaptures_.reset();
    set_(previous_);
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;

 private:
  decltype(&cuCtxSetCurrent) set_ = contextCalls().set;
  CUcontext previous_ = currentContext();
  std::optional<AvoidCudaGraphCaptureGuard> outsideCaptures_;
};

bool meansNoGpu(cudaError_t result) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return driver == 0 || result == cudaErrorNoDevice || result == cudaErrorStubLibrary;
}

#endif

template <class Format, class Stored = typename Format::Stored>
__global__ void scaleKernel(const Stored* in, Stored* out, size_t count, const Stored* address, uint64_t bits) {
  const Stored by = address != nullptr ? *address : static_cast<Stored>(bits);
  const size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t at = size_t{blockIdx.x} * blockDim.x + threadIdx.x; at < count; at += threads) {
    out[at] = product<Format>(in[at], by);
  }
}

struct FindKernel {
  template <class Format>
  const void* operator()(Format /*format*/) const {
    return reinterpret_cast<const void*>(scaleKernel<Format>);
  }
};

template <class Free>
void release(int device, Free free) noexcept {
  try {
    const OnGpu scope(device);
    static_cast<void>(free());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU is lost, and the memory with it
  }
}

class GpuScaler final : public Scaler {
 public:
  explicit GpuScaler(int device) : device_(device) {
    const OnGpu scope(device_);
    for (int type = 0; type < detail::kDataTypeCount; ++type) {
      cudaFuncAttributes attributes{};
      WEFT_CUDA_THROW(
          cudaFuncGetAttributes(&attributes, detail::withFormat(static_cast<DataType>(type), FindKernel())));
    }
  }

  ~GpuScaler() override { trim(); }

  void scale(const void* in, void* out, size_t count, const Factor& factor, Stream stream) override {
    const OnGpu scope(device_);
    Factor by = factor;
    std::array<void*, 5> arguments{static_cast<void*>(&in), static_cast<void*>(&out), &count,
                                   static_cast<void*>(&by.address), &by.bits};
    const dim3 blocks(std::min(detail::divideUp(count, kThreads), kMaxBlocks));
    WEFT_CUDA_THROW(cudaLaunchKernel(detail::withFormat(by.type, FindKernel()), blocks, dim3(kThreads),
                                     arguments.data(), 0, stream));
  }

  std::shared_ptr<void> borrow(size_t bytes, Stream stream) override {
    const OnGpu scope(device_);
    if (isCapturing(device_, stream)) return lendToGraph(bytes, stream);

    void* memory = nullptr;
    WEFT_CUDA_THROW(cudaMallocFromPoolAsync(&memory, bytes, pool(), stream));
    return {memory,
            [device = device_, stream](void* lent) { release(device, [=] { return cudaFreeAsync(lent, stream); }); }};
  }

  // A pool that is destroyed frees its memory as soon as the streams have given it back.
  void trim() override {
    if (cudaMemPool_t pool = std::exchange(pool_, nullptr)) release(device_, [=] { return cudaMemPoolDestroy(pool); });
  }

 private:
  /// In a pool that others use too, an allocation may wait for their streams, and so for their peers.
  cudaMemPool_t pool() {
    if (pool_ != nullptr) return pool_;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device_;
    WEFT_CUDA_THROW(cudaMemPoolCreate(&pool_, &properties));
    uint64_t keep = UINT64_MAX;  // Else each synchronisation returns the memory, and the next call maps it again.
    WEFT_CUDA_THROW(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep));
    return pool_;
  }

  /// An allocation node would keep the user's graph from being cloned, nested or instantiated twice.
  std::shared_ptr<void> lendToGraph(size_t bytes, Stream stream) const {
    detail::releaseGraphMemory();
    const auto memory = std::make_shared<Buffer>(Device(DeviceType::GPU, device_), bytes);
    detail::keepForGraph(stream, device_, memory);
    return {memory, memory->data()};
  }

  int device_;
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace

int gpuCount() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  // With a driver that fails in another way, the CPU would be handed GPU memory.
  if (meansNoGpu(result)) return 0;
  detail::checkRuntimeCall(result, "cudaGetDeviceCount", __FILE__, __LINE__);
  return count;
}

int currentGpu() {
#if !WEFT_FOR_AMD
  // Without a context, this library's copy of the runtime would name the last GPU that `OnGpu` chose.
  if (currentContext() == nullptr) return 0;
#endif
  return detail::currentCudaDevice();
}

void recordEvent(int device, Event event, Stream stream) {
  const OnGpu scope(device);
  WEFT_CUDA_THROW(cudaEventRecord(event, stream));
}

void orderStreams(int device, Stream earlier, Stream later) {
  const OnGpu scope(device);
  cudaEvent_t event = nullptr;
  WEFT_CUDA_THROW(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const std::shared_ptr<void> owner(event, [event](void*) { static_cast<void>(cudaEventDestroy(event)); });
  WEFT_CUDA_THROW(cudaEventRecord(event, earlier));
  WEFT_CUDA_THROW(cudaStreamWaitEvent(later, event, 0));
}

bool isCapturing(int device, Stream stream) {
  const OnGpu scope(device);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  WEFT_CUDA_THROW(cudaStreamIsCapturing(stream, &status));
  return status == cudaStreamCaptureStatusActive;
}

bool isPerThread(Stream stream) { return stream == cudaStreamPerThread; }

std::shared_ptr<detail::StreamObject> openStream(int device) {
  const OnGpu scope(device);
  cudaStream_t stream = nullptr;
  WEFT_CUDA_THROW(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, [device](Stream opened) { release(device, [=] { return cudaStreamDestroy(opened); }); }};
}

std::unique_ptr<Scaler> makeGpuScaler(int device) { return std::make_unique<GpuScaler>(device); }

}  // namespace weft::nccl
