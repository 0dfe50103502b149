#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

namespace weft::detail {

/// Hands out offsets by the best fit. The same calls give the same offsets, which is what keeps a heap symmetric.
class Allocator {
 public:
  /// Blocks are multiples of this, so that two never share a cache line. `capacity` must be one too.
  static constexpr uint64_t kGrain = 64;

  explicit Allocator(uint64_t capacity) { addGap(0, capacity); }

  /// `bytes` is not 0, and `alignment` is a power of two. Nothing if there is no room.
  std::optional<uint64_t> take(uint64_t bytes, uint64_t alignment);
  /// False, with nothing changed, if the block would have to move. `bytes` is not 0.
  bool resize(uint64_t offset, uint64_t bytes);
  void giveBack(uint64_t offset);
  /// Nothing unless a block starts there.
  std::optional<uint64_t> sizeAt(uint64_t offset) const;
  uint64_t largestGap() const { return gapsBySize_.empty() ? 0 : gapsBySize_.rbegin()->first; }

 private:
  void addGap(uint64_t offset, uint64_t bytes);
  /// Returns its bytes.
  uint64_t removeGap(uint64_t offset);

  std::map<uint64_t, uint64_t> blocks_;  ///< These two have the bytes, by the offset.
  std::map<uint64_t, uint64_t> gaps_;
  std::set<std::pair<uint64_t, uint64_t>> gapsBySize_;
};

}  // namespace weft::detail
