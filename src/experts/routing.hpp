#pragma once

// Reads a rank's choices of experts.

#include "experts/threads.hpp"

namespace weft::detail::experts {

WEFT_DEVICE_INLINE int64_t indexAt(const void* indices, DataType type, uint32_t at) {
  return type == DataType::Int64 ? static_cast<const int64_t*>(indices)[at] : static_cast<const int32_t*>(indices)[at];
}

/// A `Routing` that has been checked, over some number of ranks. Choices are numbered through all tokens.
struct RoutingView {
  static constexpr uint32_t kNone = UINT32_MAX;

  WEFT_DEVICE_INLINE int64_t index(uint32_t choice) const { return indexAt(indices, indexType, choice); }
  WEFT_DEVICE_INLINE bool isExpert(int64_t index) const { return index >= 0 && index < experts; }
  WEFT_DEVICE_INLINE uint32_t rankOf(int64_t expert) const {
    return byExpertsPerRank.quotientOf(static_cast<uint32_t>(expert));
  }
  WEFT_DEVICE_INLINE uint32_t tokenOf(uint32_t choice) const { return byChoices.quotientOf(choice); }
  WEFT_DEVICE_INLINE bool isOn(uint32_t rank, int64_t index) const {
    const uint32_t first = smaller(rank * expertsPerRank, experts);
    return static_cast<uint64_t>(index) - first < smaller(expertsPerRank, experts - first);
  }
  /// The token's first choice that lies on that rank, or `kNone`.
  WEFT_DEVICE_INLINE uint32_t firstOn(uint32_t rank, uint32_t token) const {
    const auto search = [&](const auto* all) {
      const uint32_t k =
          findFirst(choices, [&, own = all + token * choices](uint32_t each) { return isOn(rank, own[each]); });
      return k != kNone ? token * choices + k : kNone;
    };
    if (indexType == DataType::Int64) return search(static_cast<const int64_t*>(indices));
    return search(static_cast<const int32_t*>(indices));
  }

  /// It tests all `count`, eight at a time, so that their loads do not wait for each other.
  template <class Holds>
  WEFT_DEVICE_INLINE static uint32_t findFirst(uint32_t count, Holds holds) {
    constexpr uint32_t kAtOnce = 8;
    uint32_t found = kNone;
    WEFT_NO_UNROLL
    for (; count >= kAtOnce; count -= kAtOnce) {
      WEFT_UNROLL
      for (uint32_t back = 1; back <= kAtOnce; ++back) found = holds(count - back) ? count - back : found;
    }
    WEFT_NO_UNROLL
    while (count-- > 0) found = holds(count) ? count : found;
    return found;
  }

  const void* indices;
  DataType indexType;
  uint32_t tokens;
  uint32_t choices;
  uint32_t experts;
  uint32_t expertsPerRank;
  Divisor byChoices;
  Divisor byExpertsPerRank;
};

}  // namespace weft::detail::experts
