#include <atomic>

#include "base/errors.hpp"
#include "platform/hip/hip_gpu.hpp"
#include "platform/queue_kernels.hpp"

namespace weft::detail::hip {

void HipGpu::callAfterGraph(GpuStream /*stream*/, int /*device*/, void (*end)(void*), void* state) {
  end(state);
  throwInvalid(
      "this call cannot be captured on an AMD GPU: it needs memory for as long as the graph lives, and HIP 5.2 "
      "does not tell when that ends");
}

Gpu::Kernel HipGpu::loadKernel(const GpuKernel& kernel, int device) {
  const SideScope scope(device);
  hipFuncAttributes attributes{};
  check(hipFuncGetAttributes(&attributes, kernel.symbol),
        "load a team's kernel (was it built for this GPU? See CMAKE_HIP_ARCHITECTURES)");
  return kernelAt(kernel.symbol);
}

void HipGpu::launch(Kernel kernel, int device, uint32_t blocks, uint32_t threads, GpuStream stream, void** arguments) {
  const DeviceScope scope(device);
  check(hipLaunchKernel(kernel.function, dim3(blocks), dim3(threads), arguments, 0, stream),
        "launch a kernel in the stream, which must belong to the team's GPU");
}

Gpu::StreamInfo HipGpu::inspect(GpuStream stream, int device) {
  if (stream == nullptr) return {false, true, 0};  // It is never captured, and never destroyed.
  const DeviceScope scope(device);
  hipStreamCaptureStatus capture = hipStreamCaptureStatusNone;
  unsigned long long captureId = 0;
  check(hipStreamGetCaptureInfo(stream, &capture, &captureId), "use the stream");
  if (capture != hipStreamCaptureStatusNone) return {true, false, captureId};
  // HIP's streams have no ids, and a new one can get the address of one that is still busy. So each counts as new.
  static std::atomic<uint64_t> latestId;  // It orders nothing.
  return {false, false, latestId.fetch_add(1, std::memory_order_relaxed) + 1};
}

GpuStream HipGpu::createStream(int device) {
  const DeviceScope scope(device);
  hipStream_t stream = nullptr;
  check(hipStreamCreateWithPriority(&stream, hipStreamNonBlocking, -1), "create a stream");
  return stream;
}

// `hipStreamWaitValue64` can only watch HIP's own signals.
void HipGpu::waitInStream(GpuStream stream, int device, const uint64_t* word, uint64_t value) {
  std::array<void*, 2> arguments{static_cast<void*>(&word), &value};
  launch(kernelAt(holdKernel()), device, 1, 1, stream, arguments.data());
}

}  // namespace weft::detail::hip
