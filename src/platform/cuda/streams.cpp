#include <cuda_runtime_api.h>

#include "base/errors.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail::cuda {

namespace {

void checkRuntime(cudaError_t result, const char* action) {
  if (result != cudaSuccess) throw CudaError(text("could not {}: {}", action, cudaGetErrorString(result)), result);
}

/// In a capture, an event adds an edge and no node.
class CudaChain final : public CaptureChain {
 public:
  explicit CudaChain(int device) : device_(device) {
    const SideScope scope(device_);
    check(driver().cuEventCreate(&event_, CU_EVENT_DISABLE_TIMING), "create an event");
  }
  ~CudaChain() override {
    releaseOn(device_, [this] { driver().cuEventDestroy(event_); });
  }
  CudaChain(const CudaChain&) = delete;
  CudaChain& operator=(const CudaChain&) = delete;

  void follow(GpuStream stream) override {
    const DeviceScope scope(device_);
    if (stream == stream_ || captureOf(stream) != capture_) return;
    check(driver().cuStreamWaitEvent(stream, event_, 0), "order a captured call after the one before");
  }

  void mark(GpuStream stream) override {
    const DeviceScope scope(device_);
    check(driver().cuEventRecord(event_, stream), "mark a captured call");
    stream_ = stream;
    capture_ = captureOf(stream);
  }

 private:
  static unsigned long long captureOf(GpuStream stream) {
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    checkRuntime(cudaStreamGetCaptureInfo(stream, &status, &id), "use the stream");
    return id;
  }

  int device_;
  CUevent event_ = nullptr;
  GpuStream stream_ = nullptr;
  std::optional<unsigned long long> capture_;
};

}  // namespace

std::unique_ptr<CaptureChain> CudaGpu::createChain(int device) { return std::make_unique<CudaChain>(device); }

void CudaGpu::callAfterGraph(GpuStream stream, int device, void (*end)(void*), void* state) {
  std::unique_ptr<void, void (*)(void*)> pending(state, end);
  const SideScope scope(device);
  cudaStreamCaptureStatus status{};
  cudaGraph_t graph = nullptr;
  checkRuntime(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph), "use the stream");
  cudaUserObject_t object = nullptr;
  checkRuntime(cudaUserObjectCreate(&object, state, end, 1, cudaUserObjectNoDestructorSync), "create a user object");
  std::ignore = pending.release();
  const cudaError_t result = cudaGraphRetainUserObject(graph, object, 1, 0);
  cudaUserObjectRelease(object, 1);
  checkRuntime(result, "tie memory to the graph");
}

Gpu::Kernel CudaGpu::loadKernel(const void* kernel, int device) {
  const SideScope scope(device);
  cudaFuncAttributes attributes{};
  checkRuntime(cudaFuncGetAttributes(&attributes, kernel),
               "load Weft's kernels (was it built for this GPU? See CMAKE_CUDA_ARCHITECTURES)");
  cudaFunction_t function = nullptr;
  checkRuntime(cudaGetFuncBySymbol(&function, kernel), "find one of Weft's kernels");
  return {function, attributes.ptxVersion >= 90};
}

void CudaGpu::launch(Kernel kernel, int device, uint32_t blocks, uint32_t threads, GpuStream stream, void** arguments) {
  const DeviceScope scope(device);
  CUlaunchAttribute early{};
  early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, 0, stream, &early, kernel.mayStartEarly ? 1U : 0U};
  check(driver().cuLaunchKernelEx(&config, static_cast<CUfunction>(kernel.function), arguments, nullptr),
        "launch a kernel in the stream, which must belong to the team's GPU");
}

Gpu::StreamInfo CudaGpu::inspect(GpuStream stream, int device) {
  const DeviceScope scope(device);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "use the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return {true, false, 0};
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "use the stream");
  return {false, stream == nullptr || stream == CU_STREAM_LEGACY, id};
}

void CudaGpu::orderStreams(GpuStream earlier, GpuStream later, int device) {
  const SideScope scope(device);
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  CUresult result = driver().cuEventRecord(event, earlier);
  if (result == CUDA_SUCCESS) result = driver().cuStreamWaitEvent(later, event, 0);
  driver().cuEventDestroy(event);
  check(result, "order a stream after another");
}

void CudaGpu::waitInStream(GpuStream stream, int device, const uint64_t* word, uint64_t value) {
  const DeviceScope scope(device);
  check(driver().cuStreamWaitValue64(stream, devicePointer(word), value, CU_STREAM_WAIT_VALUE_GEQ),
        "order a stream after another");
}

}  // namespace weft::detail::cuda
