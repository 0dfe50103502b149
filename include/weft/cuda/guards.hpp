#pragma once

// Change the calling thread's CUDA state for one scope.

#include <weft/cuda/check.hpp>

namespace weft {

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

}  // namespace weft
