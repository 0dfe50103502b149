#pragma once

// Conveniences over the program's own CUDA runtime. Unlike Weft's other headers, these need the toolkit.

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>
#include <weft/cuda/check.hpp>

namespace weft {

// Change the calling thread's CUDA state for one scope.

namespace detail {

inline int currentCudaDevice() {
  int device = 0;
  WEFT_CUDA_THROW(cudaGetDevice(&device));
  return device;
}

/// Runs a destructor's call outside graph captures. Failures are dropped, since the runtime may be shutting down.
template <class Release>
void releaseOutsideCaptures(Release release) noexcept {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  if (cudaThreadExchangeStreamCaptureMode(&mode) != cudaSuccess) return;
  release();
  static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
}

}  // namespace detail

/// Makes a GPU current. The id -1 keeps the current one.
class CudaDeviceGuard {
 public:
  explicit CudaDeviceGuard(int deviceId) {
    if (deviceId == -1) return;
    const int current = detail::currentCudaDevice();
    if (current == deviceId) return;
    WEFT_CUDA_THROW(cudaSetDevice(deviceId));
    previous_ = current;
  }
  ~CudaDeviceGuard() {
    if (previous_ != -1) static_cast<void>(cudaSetDevice(previous_));
  }
  CudaDeviceGuard(const CudaDeviceGuard&) = delete;
  CudaDeviceGuard& operator=(const CudaDeviceGuard&) = delete;

 private:
  int previous_ = -1;
};

/// Lets this thread make calls, such as `cudaMalloc`, that would otherwise break a graph capture in any thread.
class AvoidCudaGraphCaptureGuard {
 public:
  AvoidCudaGraphCaptureGuard() { WEFT_CUDA_THROW(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~AvoidCudaGraphCaptureGuard() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  AvoidCudaGraphCaptureGuard(const AvoidCudaGraphCaptureGuard&) = delete;
  AvoidCudaGraphCaptureGuard& operator=(const AvoidCudaGraphCaptureGuard&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// Owns a stream of the device that was current when this object was made.
class CudaStreamWithFlags {
 public:
  /// Empty until `set`.
  CudaStreamWithFlags() : deviceId_(detail::currentCudaDevice()) {}
  CudaStreamWithFlags(unsigned int flags) : CudaStreamWithFlags() { set(flags); }
  CudaStreamWithFlags(CudaStreamWithFlags&& other) noexcept
      : stream_(std::exchange(other.stream_, nullptr)), deviceId_(other.deviceId_) {}
  CudaStreamWithFlags& operator=(CudaStreamWithFlags other) noexcept {
    std::swap(stream_, other.stream_);
    std::swap(deviceId_, other.deviceId_);
    return *this;
  }
  ~CudaStreamWithFlags() {
    if (!empty()) static_cast<void>(cudaStreamDestroy(stream_));
  }

  /// Creates the stream, with the flags of `cudaStreamCreateWithFlags`.
  void set(unsigned int flags) {
    if (!empty()) throw Error("this CudaStreamWithFlags has a stream already", ErrorCode::InvalidUsage);
    const CudaDeviceGuard device(deviceId_);
    WEFT_CUDA_THROW(cudaStreamCreateWithFlags(&stream_, flags));
  }

  bool empty() const { return stream_ == nullptr; }
  int deviceId() const { return deviceId_; }
  operator cudaStream_t() const { return stream_; }

  cudaStream_t stream_ = nullptr;

 private:
  int deviceId_;
};

/// A stream on loan from a pool. The last copy gives it back, with any work that is still in it.
class GpuStream {
 public:
  explicit GpuStream(std::shared_ptr<const CudaStreamWithFlags> stream) : stream_(std::move(stream)) {}

  int deviceId() const { return stream_->deviceId(); }
  operator cudaStream_t() const { return *stream_; }

 private:
  std::shared_ptr<const CudaStreamWithFlags> stream_;
};

/// Lends non-blocking streams. Any thread may use it, and a loan may outlive it.
class GpuStreamPool {
 public:
  /// A stream of the current device that nobody else holds.
  GpuStream getStream() { return lend(false); }
  /// The same, from those that always come back idle: the borrower must wait for its work.
  GpuStream getIdleStream() { return lend(true); }

  /// Destroys the streams, each as soon as it is not on loan. Call it before `cudaDeviceReset`.
  void clear() {
    const std::scoped_lock lock(mutex_);
    streams_.clear();
  }

 private:
  GpuStream lend(bool idle) {
    const std::scoped_lock lock(mutex_);
    auto& streams = streams_[{detail::currentCudaDevice(), idle}];
    for (const auto& stream : streams) {
      if (stream.use_count() == 1) return GpuStream(stream);  // Only this function raises a count of 1.
    }
    return GpuStream(streams.emplace_back(std::make_shared<CudaStreamWithFlags>(cudaStreamNonBlocking)));
  }

  std::mutex mutex_;
  std::map<std::pair<int, bool>, std::vector<std::shared_ptr<const CudaStreamWithFlags>>> streams_;
};

/// The process's pool. It is never destroyed, because at exit its devices may have been reset.
inline std::shared_ptr<GpuStreamPool> gpuStreamPool() {
  static const auto& pool = *new std::shared_ptr<GpuStreamPool>(std::make_shared<GpuStreamPool>());
  return pool;
}

// Allocates, copies and fills GPU memory. No call here breaks a graph capture. None waits for the user's streams, not
// even the default one, except that freeing waits for the device as `cudaFree` does.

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

/// Zeroed memory of the current GPU; null for no bytes.
inline std::unique_ptr<void, FreeOnGpu> allocateOnGpu(size_t bytes) {
  if (bytes == 0) return nullptr;
  const AvoidCudaGraphCaptureGuard outsideCaptures;
  void* memory = nullptr;
  WEFT_CUDA_THROW(cudaMalloc(&memory, bytes));
  std::unique_ptr<void, FreeOnGpu> owner(memory);
  gpuMemset(memory, 0, bytes);
  return owner;
}

/// Only multicast would need it, so it changes nothing.
enum class GpuBufferGranularity { MultiCastMinimum, MultiCastRecommended };

}  // namespace detail

/// A zeroed array from `cudaMalloc`, on the current GPU. Copies share it, and the last one frees it.
template <class T = char>
class GpuBuffer {
 public:
  GpuBuffer(size_t nelems, detail::GpuBufferGranularity /*granularity*/ = {})
      : memory_(static_cast<T*>(detail::allocateOnGpu(detail::bytesOfElements<T>(nelems)).release()),
                detail::FreeOnGpu()),
        nelems_(nelems),
        deviceId_(detail::currentCudaDevice()) {}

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
