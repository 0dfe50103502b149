#pragma once

#include <cstddef>
#include <memory>
#include <weft/device_type.hpp>
#include <weft/handle.hpp>

namespace weft {

/// Zeroed memory that every process on this host can map. Copies share it, and the last one frees it. Unlike `cudaFree`
/// that may not wait for kernels, so keep one until those that use it have finished.
class WEFT_API Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, size_t bytes);

  void* data() const { return memory_.shared().get(); }
  size_t size() const { return size_; }
  /// Where the memory lives, with the id resolved.
  const Device& device() const { return device_; }

 private:
  detail::ProcessBound<void> memory_;
  size_t size_ = 0;
  Device device_;
};

}  // namespace weft
