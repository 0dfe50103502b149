#include <weft/gpu_utils.hpp>

#include "frontends/shmem/rocshmem_execute.hpp"
#include "frontends/shmem/rocshmem_kernel.hpp"

namespace weft::detail::rocshmem {

namespace {

constexpr uint32_t kThreads = 256;

__global__ __launch_bounds__(kThreads) void executeCall(const __grid_constant__ JobView job, HostCall call,
                                                        uint64_t* result) {
  if (gridDim.x > 1) {
    const uint64_t share = roundUp<uint64_t>(divideUp<uint64_t>(call.count, gridDim.x), 256);
    call = partOf(call, blockIdx.x * share, share);
  }
  const uint64_t value = execute(job, call);
  if (result != nullptr && threadIdx.x == 0) *result = value;
}

}  // namespace

void launchCall(int gpu, StreamObject* stream, uint32_t blocks, const JobView& job, const HostCall& call,
                uint64_t* result) {
  const CudaDeviceGuard device(gpu);
  void* arguments[] = {const_cast<JobView*>(&job), const_cast<HostCall*>(&call), static_cast<void*>(&result)};
  WEFT_CUDA_THROW(cudaLaunchKernel(reinterpret_cast<const void*>(executeCall), dim3(blocks),
                                   dim3(takesBlock(call.kind) ? kThreads : 1), arguments, 0, stream));
}

bool isIdle(int gpu, StreamObject* stream) {
  const CudaDeviceGuard device(gpu);
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  const cudaError_t state = cudaStreamQuery(stream);
  if (state == cudaSuccess) return true;
  if (state != cudaErrorNotReady)
    throw CudaError(std::string("its kernel failed: ") + cudaGetErrorString(state), state);
#if WEFT_FOR_AMD
  static_cast<void>(hipGetLastError());  // The program shares this runtime, and would take that for its own error.
#endif
  return false;
}

void* addressOnGpu(int gpu, const void* memory) {
  const CudaDeviceGuard device(gpu);
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  cudaPointerAttributes attributes{};
#if WEFT_FOR_AMD
  if (hipPointerGetAttributes(&attributes, memory) == hipSuccess) return attributes.devicePointer;
  static_cast<void>(hipGetLastError());
  return nullptr;
#else
  WEFT_CUDA_THROW(cudaPointerGetAttributes(&attributes, memory));
  if (attributes.type == cudaMemoryTypeUnregistered) return nullptr;
  return attributes.type == cudaMemoryTypeHost ? attributes.devicePointer : const_cast<void*>(memory);
#endif
}

char* allocatePinned(int gpu, size_t bytes) {
  const CudaDeviceGuard device(gpu);
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  WEFT_CUDA_THROW(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  return static_cast<char*>(memory);
}

void withGpu(int gpu, const std::function<void()>& work) {
  const CudaDeviceGuard device(gpu);
  work();
}

void synchronizeGpu() { WEFT_CUDA_THROW(cudaDeviceSynchronize()); }

}  // namespace weft::detail::rocshmem
