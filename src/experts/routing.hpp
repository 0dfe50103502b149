#pragma once

// Reads a rank's choices of experts, and counts them.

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
  WEFT_DEVICE_INLINE uint32_t rankOf(int64_t expert) const { return static_cast<uint32_t>(expert) / expertsPerRank; }
  WEFT_DEVICE_INLINE bool isOn(uint32_t rank, int64_t index) const {
    return allOf(static_cast<uint64_t>(index) - uint64_t{rank} * expertsPerRank < expertsPerRank, index < experts);
  }
  /// The token's first choice that lies on that rank, or `kNone`.
  WEFT_DEVICE_INLINE uint32_t firstOn(uint32_t rank, uint32_t token) const {
    uint32_t first = kNone;
    for (uint32_t choice = (token + 1) * choices; choice-- > token * choices;) {
      first = isOn(rank, index(choice)) ? choice : first;
    }
    return first;
  }

  // For a warp. These two call `take(choice, position)` for the rows of an expert or a rank, and return their number.

  template <class Threads, class Take>
  WEFT_DEVICE_INLINE uint32_t countForExpert(uint32_t expert, Take take) const {
    return BlockGroup<Threads>::select(
        tokens * choices, [&](uint32_t choice) { return index(choice) == expert; }, take);
  }
  template <class Threads, class Take>
  WEFT_DEVICE_INLINE uint32_t countForRank(uint32_t rank, Take take) const {
    uint32_t first = kNone;
    const auto isChosen = [&](uint32_t token) { return (first = firstOn(rank, token)) != kNone; };
    return BlockGroup<Threads>::select(tokens, isChosen, [&](uint32_t, uint32_t position) { take(first, position); });
  }

  const void* indices;
  DataType indexType;
  uint32_t tokens;
  uint32_t choices;
  uint32_t experts;
  uint32_t expertsPerRank;
};

/// An array of a call.
struct Range {
  char* data;
  uint64_t bytes;
};

/// The work of `countRouting`.
struct CountStep {
  template <class Threads>
  WEFT_DEVICE_INLINE void run() const {
    const auto grid = BlockGroup<Threads>::grid();
    const auto ignore = [](uint32_t, uint32_t) {};
    grid.forEachByWarp(counts.perExpert != nullptr ? routing.experts : 0, [&](uint32_t expert) {
      const uint32_t count = routing.countForExpert<Threads>(expert, ignore);
      if (grid.lane() == 0) counts.perExpert[expert] = static_cast<int32_t>(count);
    });
    grid.forEachByWarp(counts.perRank != nullptr ? ranks : 0, [&](uint32_t rank) {
      const uint32_t count = routing.countForRank<Threads>(rank, ignore);
      if (grid.lane() == 0) counts.perRank[rank] = static_cast<int32_t>(count);
    });
    grid.forEach(counts.isOnRank != nullptr ? routing.tokens * ranks : 0, [&](uint32_t at) {
      counts.isOnRank[at] = routing.firstOn(at % ranks, at / ranks) != RoutingView::kNone;
    });
  }

  RoutingView routing;
  uint32_t ranks;
  RoutingCounts counts;
  Range outputs[3];  ///< What a fault poisons.
};

}  // namespace weft::detail::experts
