#include <cuda_runtime_api.h>

#include "base/errors.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail::cuda {

namespace {

void checkRuntime(cudaError_t result, const char* action) {
  if (result != cudaSuccess) throw CudaError(text("could not {}: {}", action, cudaGetErrorString(result)), result);
}

}  // namespace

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

Gpu::Kernel CudaGpu::loadKernel(const GpuKernel& kernel, int device) {
  const SideScope scope(device);
  void* function = nullptr;
  int ptxVersion = 0;
  checkRuntime(static_cast<cudaError_t>(kernel.load(kernel.symbol, &function, &ptxVersion)),
               "load a team's kernel (was it built for this GPU? See CMAKE_CUDA_ARCHITECTURES)");
  return {function, ptxVersion >= 90};
}

void CudaGpu::launch(Kernel kernel, int device, uint32_t blocks, uint32_t threads, GpuStream stream, void** arguments) {
  const DeviceScope scope(device);
  std::array<CUlaunchAttribute, 2> attributes{};
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[0].value.programmaticStreamSerializationAllowed = 1;
  // Blocks that come in pairs leave the other multiprocessors in pairs too, which matrix products need.
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  attributes[1].value.clusterDim = {2, 1, 1};
  const uint32_t count = !kernel.mayStartEarly ? 0 : blocks >= kFewestBlocksInPairs && blocks % 2 == 0 ? 2 : 1;
  const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, 0, stream, attributes.data(), count};
  check(driver().cuLaunchKernelEx(&config, static_cast<CUfunction>(kernel.function), arguments, nullptr),
        "launch a kernel in the stream, which must belong to the team's GPU");
}

Gpu::StreamInfo CudaGpu::inspect(GpuStream stream, int device) {
  const DeviceScope scope(device);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  check(driver().cuStreamIsCapturing(stream, &capture), "use the stream");
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    cuuint64_t id = 0;
    check(driver().captureInfo(stream, &capture, &id, nullptr, nullptr, nullptr), "use the stream");
    return {true, false, id};
  }
  unsigned long long id = 0;
  check(driver().cuStreamGetId(stream, &id), "use the stream");
  return {false, stream == nullptr || stream == CU_STREAM_LEGACY, id};
}

GpuStream CudaGpu::createStream(int device) {
  const DeviceScope scope(device);
  CUstream stream = nullptr;
  check(driver().cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -1), "create a stream");
  return stream;
}

void CudaGpu::waitInStream(GpuStream stream, int device, const uint64_t* word, uint64_t value) {
  const DeviceScope scope(device);
  check(driver().cuStreamWaitValue64(stream, devicePointer(word), value, CU_STREAM_WAIT_VALUE_GEQ),
        "order a stream after another");
}

}  // namespace weft::detail::cuda

std::string weft::detail::explainRuntimeError(int code) { return cudaGetErrorString(static_cast<cudaError_t>(code)); }
