#pragma once

#include <cstring>
#include <mscclpp/env.hpp>
#include <mscclpp/errors.hpp>
#include <mscclpp/gpu.hpp>
#include <mscclpp/utils.hpp>
#include <unordered_map>
#include <weft/device/target.hpp>
#include <weft/gpu_utils.hpp>

/// Throws a `CudaError` that quotes the runtime call, if it fails.
#define MSCCLPP_CUDATHROW(...) \
  (::mscclpp::detail::checkCall<::mscclpp::CudaError, cudaError_t>((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__))
/// The same with a `CuError`, for a call of the driver.
#define MSCCLPP_CUTHROW(...) \
  (::mscclpp::detail::checkCall<::mscclpp::CuError, CUresult>((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__))

namespace mscclpp {

using weft::AvoidCudaGraphCaptureGuard;
using weft::CudaDeviceGuard;
using weft::CudaStreamWithFlags;
using weft::GpuBuffer;
using weft::gpuMemcpy;
using weft::gpuMemcpyAsync;
using weft::gpuMemset;
using weft::GpuStream;
using weft::GpuStreamPool;
using weft::gpuStreamPool;
using weft::isCuMemMapAllocated;
using weft::isNvlsSupported;
using weft::detail::GpuBufferGranularity;

namespace detail {

template <class Exception, class Result>
void checkCall(Result result, const char* call, const char* file, int line) {
  if (result == Result{}) return;
  throw Exception(std::string("Call to ") + call + " failed. " + file + ":" + std::to_string(line), result);
}

// The allocations are zeroed, and null for a size of 0. None of these calls breaks a graph capture.

inline void* gpuCalloc(size_t bytes) { return weft::detail::allocateOnGpu(bytes).release(); }

/// Pinned for every GPU, with the flags of `cudaHostAlloc`.
inline void* gpuCallocHost(size_t bytes, unsigned flags) {
  if (bytes == 0) return nullptr;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  MSCCLPP_CUDATHROW(cudaHostAlloc(&memory, bytes, flags | cudaHostAllocPortable));
  return std::memset(memory, 0, bytes);
}

/// Throws only for a pointer that `release` does not know, since the runtime may be shutting down.
inline void freeWith(cudaError_t (*release)(void*), void* memory) {
  cudaError_t result = cudaSuccess;
  if (memory != nullptr) weft::detail::releaseOutsideCaptures([&] { result = release(memory); });
  if (result == cudaErrorInvalidValue) throw CudaError("could not free memory that was not allocated this way", result);
}

inline void gpuFree(void* memory) { freeWith(cudaFree, memory); }
inline void gpuFreeHost(void* memory) { freeWith(cudaFreeHost, memory); }

template <class T = void>
struct GpuDeleter : weft::detail::FreeOnGpu {};

template <class T = void>
struct GpuHostDeleter {
  void operator()(void* memory) const {
    if (memory != nullptr) weft::detail::releaseOutsideCaptures([=] { static_cast<void>(cudaFreeHost(memory)); });
  }
};

/// Holds the mapping that its pointer lies in.
template <class T = void>
struct GpuPhysicalDeleter {
  void operator()(void* /*memory*/) { mapping = {}; }

  Buffer mapping;
};

template <class T>
using UniqueGpuPtr = std::unique_ptr<T, GpuDeleter<T>>;
template <class T>
using UniqueGpuHostPtr = std::unique_ptr<T, GpuHostDeleter<T>>;
template <class T>
using UniqueGpuPhysicalPtr = std::unique_ptr<T, GpuPhysicalDeleter<T>>;

template <class T>
UniqueGpuPtr<T> gpuCallocUnique(size_t nelems = 1) {
  return UniqueGpuPtr<T>(static_cast<T*>(gpuCalloc(weft::detail::bytesOfElements<T>(nelems))));
}

template <class T>
std::shared_ptr<T> gpuCallocShared(size_t nelems = 1) {
  return gpuCallocUnique<T>(nelems);
}

template <class T>
UniqueGpuHostPtr<T> gpuCallocHostUnique(size_t nelems = 1, unsigned flags = cudaHostAllocMapped) {
  return UniqueGpuHostPtr<T>(static_cast<T*>(gpuCallocHost(weft::detail::bytesOfElements<T>(nelems), flags)));
}

template <class T>
std::shared_ptr<T> gpuCallocHostShared(size_t nelems = 1, unsigned flags = cudaHostAllocMapped) {
  return gpuCallocHostUnique<T>(nelems, flags);
}

/// A `Buffer` of the current GPU. Its size is a multiple of `gran`, and its address of `align`, unless they are 0.
template <class T>
UniqueGpuPhysicalPtr<T> gpuCallocPhysicalUnique(size_t nelems = 1, size_t gran = 0, size_t align = 0) {
  size_t bytes = weft::detail::bytesOfElements<T>(nelems);
  if (bytes == 0) return nullptr;
  if ((bytes | gran | align) > SIZE_MAX / 4) {
    throw Error("this size, granularity or alignment does not fit in any memory", ErrorCode::InvalidUsage);
  }
  if (gran != 0) bytes = weft::detail::roundUp(bytes, gran);
  const Device device(DeviceType::GPU, weft::detail::currentCudaDevice());
  Buffer mapping(device, bytes);
  size_t skipped = 0;
  if (align != 0 && weft::detail::addressOf(mapping.data()) % align != 0) {
    mapping = {};
    mapping = Buffer(device, bytes + align);
    skipped = align - weft::detail::addressOf(mapping.data()) % align;
  }
  return {reinterpret_cast<T*>(static_cast<char*>(mapping.data()) + skipped), GpuPhysicalDeleter<T>{mapping}};
}

template <class T>
std::shared_ptr<T> gpuCallocPhysicalShared(size_t nelems = 1, size_t gran = 0, size_t align = 0) {
  return gpuCallocPhysicalUnique<T>(nelems, gran, align);
}

#if WEFT_FOR_AMD
template <class T>
UniqueGpuPtr<T> gpuCallocUncachedUnique(size_t nelems = 1) {
#if defined(hipDeviceMallocUncached)
  constexpr unsigned kKind = hipDeviceMallocUncached;
#else
  constexpr unsigned kKind = hipDeviceMallocFinegrained;
#endif
  const size_t bytes = weft::detail::bytesOfElements<T>(nelems);
  if (bytes == 0) return nullptr;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  MSCCLPP_CUDATHROW(hipExtMallocWithFlags(&memory, bytes, kKind));
  UniqueGpuPtr<T> owner(static_cast<T*>(memory));
  gpuMemset(memory, 0, bytes);
  return owner;
}

template <class T>
std::shared_ptr<T> gpuCallocUncachedShared(size_t nelems = 1) {
  return gpuCallocUncachedUnique<T>(nelems);
}
#endif

/// The GPU that the memory was allocated for, or -1 for ordinary host memory.
inline int gpuIdFromAddress(void* memory) {
  cudaPointerAttributes attributes{};
  const cudaError_t result = cudaPointerGetAttributes(&attributes, memory);
  if (result == cudaErrorInvalidValue) {  // HIP's answer for memory that it does not know.
    static_cast<void>(cudaGetLastError());
    return -1;
  }
  checkCall<CudaError>(result, "cudaPointerGetAttributes", __FILE__, __LINE__);
  return attributes.device < 0 ? -1 : attributes.device;
}

inline void gpuMemcpyAsync(void* dst, const void* src, size_t bytes, cudaStream_t stream,
                           cudaMemcpyKind kind = cudaMemcpyDefault) {
  weft::gpuMemcpyAsync(static_cast<char*>(dst), static_cast<const char*>(src), bytes, stream, kind);
}

inline void gpuMemcpy(void* dst, const void* src, size_t bytes, cudaMemcpyKind kind = cudaMemcpyDefault) {
  weft::gpuMemcpy(static_cast<char*>(dst), static_cast<const char*>(src), bytes, kind);
}

}  // namespace detail

/// Whether the current GPU has the copies of <mscclpp/bulk_device.hpp>.
inline bool isBulkSupported() {
  if (WEFT_FOR_AMD) return false;
  int major = 0;
  MSCCLPP_CUDATHROW(
      cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, weft::detail::currentCudaDevice()));
  return major >= 9;
}

}  // namespace mscclpp
