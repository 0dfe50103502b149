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

/// While one lives, no new descriptor gets the number 0, 1 or 2, even if the program has closed those. Otherwise what
/// the program prints could land in a socket or in shared memory. Reading and writing them still fails with `EBADF`.
class ReservedStandardDescriptors {
 public:
  ReservedStandardDescriptors();
  /// Leaves `errno` as it is.
  ~ReservedStandardDescriptors();
  ReservedStandardDescriptors(const ReservedStandardDescriptors&) = delete;
  ReservedStandardDescriptors& operator=(const ReservedStandardDescriptors&) = delete;
};

/// Calls `open`, which makes descriptors, with those three reserved.
template <class Open>
auto aboveStandardDescriptors(Open open) {
  const ReservedStandardDescriptors reserved;
  return open();
}

}  // namespace weft::detail
