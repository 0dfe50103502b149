#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>
#include <weft/cuda/guards.hpp>

namespace weft {

/// Owns a stream of the device that was current when this object was made.
class CudaStreamWithFlags {
 public:
  /// Empty until `set`.
  CudaStreamWithFlags() : deviceId_(detail::currentCudaDevice()) {}
  CudaStreamWithFlags(unsigned int flags) : CudaStreamWithFlags() { set(flags); }

  /// Creates the stream, with the flags of `cudaStreamCreateWithFlags`.
  void set(unsigned int flags) {
    if (!empty()) throw Error("this CudaStreamWithFlags has a stream already", ErrorCode::InvalidUsage);
    const CudaDeviceGuard device(deviceId_);
    cudaStream_t stream = nullptr;
    WEFT_CUDA_THROW(cudaStreamCreateWithFlags(&stream, flags));
    stream_.reset(stream);
  }

  bool empty() const { return stream_ == nullptr; }
  int deviceId() const { return deviceId_; }
  operator cudaStream_t() const { return stream_.get(); }

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const { static_cast<void>(cudaStreamDestroy(stream)); }
  };

  std::unique_ptr<detail::StreamObject, Destroy> stream_;
  int deviceId_;
};

/// A stream on loan from a pool. The last copy gives it back, with any work that is still in it.
class GpuStream {
 public:
  explicit GpuStream(std::shared_ptr<const CudaStreamWithFlags> stream) : stream_(std::move(stream)) {}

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

}  // namespace weft
