#pragma once

// Allocates, copies and fills GPU memory. No call here breaks a graph capture. None waits for the user's streams, not
// even the default one, except that freeing waits for the device as `cudaFree` does.

#include <cstdint>
#include <cstring>
#include <weft/cuda/streams.hpp>

namespace weft {

namespace detail {

template <class T>
size_t bytesOfElements(size_t count) {
  if (count > SIZE_MAX / sizeof(T)) {
    throw Error(std::to_string(count) + " elements of " + std::to_string(sizeof(T)) + " bytes do not fit in any memory",
                ErrorCode::InvalidUsage);
  }
  return count * sizeof(T);
}

/// Lets `enqueue` put work in an idle stream, and waits for it.
template <class Enqueue>
void runAside(Enqueue enqueue) {
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  const GpuStream stream = gpuStreamPool()->getIdleStream();
  enqueue(stream);
  WEFT_CUDA_THROW(cudaStreamSynchronize(stream));
}

}  // namespace detail

template <class T = char>
void gpuMemcpyAsync(T* dst, const T* src, size_t nelems, cudaStream_t stream, cudaMemcpyKind kind = cudaMemcpyDefault) {
  WEFT_CUDA_THROW(cudaMemcpyAsync(dst, src, detail::bytesOfElements<T>(nelems), kind, stream));
}

/// Returns when the copy is done.
template <class T = char>
void gpuMemcpy(T* dst, const T* src, size_t nelems, cudaMemcpyKind kind = cudaMemcpyDefault) {
  detail::runAside([&](cudaStream_t stream) { weft::gpuMemcpyAsync(dst, src, nelems, stream, kind); });
}

/// Returns when the bytes are set.
inline void gpuMemset(void* ptr, int value, size_t bytes) {
  detail::runAside([&](cudaStream_t stream) { WEFT_CUDA_THROW(cudaMemsetAsync(ptr, value, bytes, stream)); });
}

namespace detail {

struct FreeOnGpu {
  void operator()(void* memory) const {
    if (memory != nullptr) releaseOutsideCaptures([=] { static_cast<void>(cudaFree(memory)); });
  }
};

struct FreePinned {
  void operator()(void* memory) const {
    if (memory != nullptr) releaseOutsideCaptures([=] { static_cast<void>(cudaFreeHost(memory)); });
  }
};

/// Zeroed memory of the current GPU; null for no elements.
template <class T>
std::unique_ptr<T, FreeOnGpu> gpuCallocUnique(size_t nelems = 1) {
  const size_t bytes = bytesOfElements<T>(nelems);
  if (bytes == 0) return nullptr;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  WEFT_CUDA_THROW(cudaMalloc(&memory, bytes));
  std::unique_ptr<T, FreeOnGpu> owner(static_cast<T*>(memory));
  gpuMemset(memory, 0, bytes);
  return owner;
}

/// Zeroed, pinned host memory that every GPU reaches at the same address; null for no elements.
template <class T>
std::unique_ptr<T, FreePinned> gpuCallocHostUnique(size_t nelems = 1) {
  const size_t bytes = bytesOfElements<T>(nelems);
  if (bytes == 0) return nullptr;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  WEFT_CUDA_THROW(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  return std::unique_ptr<T, FreePinned>(static_cast<T*>(std::memset(memory, 0, bytes)));
}

template <class T>
std::shared_ptr<T> gpuCallocShared(size_t nelems = 1) {
  return gpuCallocUnique<T>(nelems);
}

template <class T>
std::shared_ptr<T> gpuCallocHostShared(size_t nelems = 1) {
  return gpuCallocHostUnique<T>(nelems);
}

}  // namespace detail

/// A zeroed array from `cudaMalloc`, on the current GPU. Copies share it, and the last one frees it.
template <class T = char>
class GpuBuffer {
 public:
  GpuBuffer(size_t nelems)
      : memory_(detail::gpuCallocShared<T>(nelems)), nelems_(nelems), deviceId_(detail::currentCudaDevice()) {}

  size_t nelems() const { return nelems_; }
  size_t bytes() const { return nelems_ * sizeof(T); }
  T* data() const { return memory_.get(); }
  std::shared_ptr<T> memory() const { return memory_; }
  int deviceId() const { return deviceId_; }

 private:
  std::shared_ptr<T> memory_;
  size_t nelems_;
  int deviceId_;
};

/// Weft offers no multicast through NVLink switches, whatever the hardware can do.
inline bool isNvlsSupported() { return false; }

/// Whether `ptr` lies in a mapping made by `cuMemMap`, as a `Buffer` on an NVIDIA GPU does.
inline bool isCuMemMapAllocated(const void* ptr) {
#if WEFT_FOR_AMD
  hipMemGenericAllocationHandle_t handle = nullptr;
  if (hipMemRetainAllocationHandle(&handle, const_cast<void*>(ptr)) != hipSuccess || handle == nullptr) {
    static_cast<void>(hipGetLastError());
    return false;
  }
  WEFT_CU_THROW(hipMemRelease(handle));
#else
  auto* retain = detail::findDriverFunction<decltype(cuMemRetainAllocationHandle)>("cuMemRetainAllocationHandle");
  auto* release = detail::findDriverFunction<decltype(cuMemRelease)>("cuMemRelease");
  if (ptr == nullptr || retain == nullptr || release == nullptr) return false;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  CUmemGenericAllocationHandle handle = 0;
  if (retain(&handle, const_cast<void*>(ptr)) != CUDA_SUCCESS) return false;
  WEFT_CU_THROW(release(handle));
#endif
  return true;
}

}  // namespace weft
