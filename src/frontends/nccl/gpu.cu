#include <optional>
#include <weft/buffer.hpp>
#include <weft/gpu_utils.hpp>

#include "frontends/nccl/errors.hpp"
#include "frontends/nccl/gpu.hpp"
#include "platform/work_lifetime.hpp"

namespace weft::nccl {

namespace {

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

template <class Free>
void release(int device, Free free) noexcept {
  try {
    const OnGpu scope(device);
    static_cast<void>(free());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the GPU is lost, and the memory with it
  }
}

/// In a pool that others use too, an allocation may wait for their streams, and so for their peers.
std::shared_ptr<void> makePool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  WEFT_CUDA_THROW(cudaMemPoolCreate(&pool, &properties));
  // A pool that is destroyed frees its memory as soon as the streams have given it back.
  std::shared_ptr<void> owner(pool, [=](void*) { release(device, [=] { return cudaMemPoolDestroy(pool); }); });
  uint64_t keep = UINT64_MAX;  // Else each synchronisation returns the memory, and the next call maps it again.
  WEFT_CUDA_THROW(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep));
  return owner;
}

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

std::shared_ptr<void> borrowOnGpu(int device, std::shared_ptr<void>& pool, size_t bytes, Stream stream) {
  const OnGpu scope(device);
  if (isCapturing(device, stream)) {
    // An allocation node would keep the user's graph from being cloned, nested or instantiated twice.
    detail::releaseGraphMemory();
    const auto memory = std::make_shared<Buffer>(Device(DeviceType::GPU, device), bytes);
    detail::keepForGraph(stream, device, memory);
    return {memory, memory->data()};
  }
  if (!pool) pool = makePool(device);
  void* memory = nullptr;
  WEFT_CUDA_THROW(cudaMallocFromPoolAsync(&memory, bytes, static_cast<cudaMemPool_t>(pool.get()), stream));
  return {memory, [=](void* borrowed) { release(device, [=] { return cudaFreeAsync(borrowed, stream); }); }};
}

}  // namespace weft::nccl
