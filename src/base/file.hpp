#pragma once

#include <utility>

namespace weft::detail {

/// Owns a file descriptor. Open it under `ReservedStandardDescriptors`.
///
/// A forked child gets a dead descriptor in its place. Otherwise a data loader's worker, say, would keep a killed
/// rank's sockets open, and its peers would not learn of the death.
class File {
 public:
  File() = default;
  explicit File(int descriptor);
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }
  File duplicate() const;

 private:
  int descriptor_ = -1;
};

}  // namespace weft::detail
