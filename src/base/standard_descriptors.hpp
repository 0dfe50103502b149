#pragma once

namespace weft::detail {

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
