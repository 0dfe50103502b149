#pragma once

// The multiplication of a pre-multiplied sum. Each rank does its own, before an ordinary sum. Its memory also
// serves for copies of overlapping buffers.

#include <memory>
#include <weft/device/team/rule.hpp>
#include <weft/team.hpp>

namespace weft::nccl {

struct Factor {
  DataType type;
  /// Read when the call runs. If it is null, `bits` has the value.
  const void* address;
  uint64_t bits;
};

template <class Format>
WEFT_DEVICE_INLINE typename Format::Stored product(typename Format::Stored a, typename Format::Stored b) {
  return Format::narrow(static_cast<typename Format::Wide>(Format::widen(a) * Format::widen(b)));
}

class Scaler {
 public:
  virtual ~Scaler() = default;

  /// `out` may be `in`. On a GPU they are aligned to their elements.
  virtual void scale(const void* in, void* out, size_t count, const Factor& factor, Stream stream) = 0;
  /// Memory for the work that is put in `stream` before the pointer is dropped.
  virtual std::shared_ptr<void> borrow(size_t bytes, Stream stream) = 0;
  /// Frees the GPU memory that it keeps for later calls.
  virtual void trim() {}
};

std::unique_ptr<Scaler> makeScaler(Device device);

}  // namespace weft::nccl
