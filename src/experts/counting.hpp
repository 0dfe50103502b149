#pragma once

// Counts a rank's rows for each expert and each rank, which are the *bins*, and numbers them in the order of its
// tokens.

#include <weft/device/atomic_access.hpp>

#include "experts/routing.hpp"

namespace weft::detail::experts {

/// A task counts for one rank, or for so many experts.
inline constexpr uint32_t kBinsAtOnce = SharedMemory::kWords / (kBlockThreads / 32);

WEFT_DEVICE_INLINE uint32_t countingTasks(const RoutingView& routing, uint32_t ranks) {
  return ranks + divideUp(routing.experts, kBinsAtOnce);
}

/// With few tokens one warp does a task, which spares it the block's barriers.
WEFT_DEVICE_INLINE bool isCountedByWarps(const RoutingView& routing) { return routing.tokens <= 32; }

inline uint32_t countingBlocks(const RoutingView& routing, uint32_t ranks) {
  return divideUp(countingTasks(routing, ranks), isCountedByWarps(routing) ? 4U : 1U);
}

/// The bins that a count also numbers the rows of.
enum class Numbered { None, Experts, Ranks };

/// Each warp of a task takes a part of the choices. It counts them in a row of a table in shared memory, whose sums
/// then tell it where its numbers start.
template <class Threads>
class RowCounter {
  using Group = BlockGroup<Threads>;
  static_assert(Threads::kWarps * kBinsAtOnce <= SharedMemory::kWords);

 public:
  WEFT_DEVICE_INLINE RowCounter(const RoutingView& routing, uint32_t ranks, uint32_t* table)
      : routing_(routing), ranks_(ranks), table_(table), isByWarp_(Threads::kWarps > 1 && isCountedByWarps(routing)) {}

  /// For the grid. Calls `total(bin, count)` for the experts, and for the ranks, whose bins follow theirs. Calls
  /// `take(bin, choice, position)` for each row that is numbered; that of a rank has the token's first choice there.
  template <class Total, class Take>
  WEFT_DEVICE_INLINE void run(Numbered numbered, Total total, Take take) const {
    // The first warps have rows to send, and the last their choices.
    const uint32_t place = isByWarp_ ? Threads::kWarps - 2 - Group::block().warp() : 0;
    if (place >= Threads::kWarps) return;
    WEFT_NO_UNROLL
    for (uint32_t task = place * Threads::blocks() + Threads::blocks() - 1 - Threads::block();
         task < countingTasks(routing_, ranks_); task += (isByWarp_ ? Threads::kWarps - 1 : 1) * Threads::blocks()) {
      if (task < ranks_) {
        const auto rowOf = [&](uint32_t token) {
          const uint32_t choice = routing_.firstOn(task, token);
          return Row{choice != RoutingView::kNone ? 0 : RoutingView::kNone, choice};
        };
        count<1, 1>(routing_.tokens, routing_.experts + task, 1, numbered == Numbered::Ranks, rowOf, total, take);
      } else {
        const uint32_t first = (task - ranks_) * kBinsAtOnce;
        const uint32_t bins = smaller(routing_.experts - first, kBinsAtOnce);
        const auto rowOf = [&](uint32_t choice) {
          const uint64_t bin = static_cast<uint64_t>(routing_.index(choice)) - first;
          return Row{bin < bins ? static_cast<uint32_t>(bin) : RoutingView::kNone, choice};
        };
        count<kBinsAtOnce, 4>(routing_.tokens * routing_.choices, first, bins, numbered == Numbered::Experts, rowOf,
                              total, take);
      }
    }
  }

 private:
  struct Row {
    uint32_t bin;  ///< Among those being counted, or `kNone`.
    uint32_t choice;
  };

  /// For a warp. All lanes call `visit`, with the rows of `kAtOnce` loads in turn.
  template <uint32_t kAtOnce, class RowOf, class Visit>
  WEFT_DEVICE_INLINE void forOwnRows(uint32_t items, RowOf rowOf, Visit visit) const {
    constexpr uint32_t kWarpItems = kAtOnce * Threads::kLanes;
    const uint32_t each = isByWarp_ ? items : divideUp(items, Threads::kWarps * Threads::kLanes) * Threads::kLanes;
    const uint32_t begin = isByWarp_ ? 0 : Group::block().warp() * each;
    const uint32_t end = smaller(begin + each, items);
    WEFT_NO_UNROLL
    for (uint32_t first = begin; first < end; first += kWarpItems) {
      Row rows[kAtOnce];
      WEFT_UNROLL
      for (uint32_t k = 0; k < kAtOnce; ++k) {
        const uint32_t item = first + k * Threads::kLanes + Group::lane();
        rows[k] = rowOf(smaller(item, end - 1));
        if (item >= end) rows[k].bin = RoutingView::kNone;
      }
      WEFT_UNROLL
      for (uint32_t k = 0; k < kAtOnce; ++k) {
        if (first + k * Threads::kLanes < end) visit(rows[k]);
      }
    }
  }

  /// The lanes whose row has the same bin as this one's.
  template <uint32_t kBins>
  WEFT_DEVICE_INLINE static LaneMask lanesLike(Row row) {
    LaneMask lanes = Threads::vote(row.bin != RoutingView::kNone);
    WEFT_UNROLL
    for (uint32_t bit = 1; bit < kBins; bit *= 2) {
      const LaneMask votes = Threads::vote((row.bin & bit) != 0);
      lanes &= (row.bin & bit) != 0 ? votes : ~votes;
    }
    return lanes;
  }

  /// Leaves each warp the counts of those before it.
  template <class Total>
  WEFT_DEVICE_INLINE void addUpWarps(uint32_t firstBin, uint32_t bins, Total total) const {
    Threads::allInBlock(true);
    Group::block().forEach(bins, [&](uint32_t bin) {
      uint32_t sum = 0;
      WEFT_UNROLL
      for (uint32_t warp = 0; warp < Threads::kWarps; ++warp) {
        const uint32_t count = table_[warp * kBinsAtOnce + bin];
        table_[warp * kBinsAtOnce + bin] = sum;
        sum += count;
      }
      total(firstBin + bin, sum);
    });
    Threads::allInBlock(true);
  }

  template <uint32_t kBins, uint32_t kAtOnce, class RowOf, class Total, class Take>
  WEFT_DEVICE_INLINE void count(uint32_t items, uint32_t firstBin, uint32_t bins, bool numbers, RowOf rowOf,
                                Total total, Take take) const {
    uint32_t* own = table_ + Group::block().warp() * kBinsAtOnce;
    Threads::joinWarp();
    for (uint32_t bin = Group::lane(); bin < kBins; bin += Threads::kLanes) own[bin] = 0;
    Threads::joinWarp();
    forOwnRows<kAtOnce>(items, rowOf, [&](Row row) {
      if (row.bin != RoutingView::kNone) atomicFetchAdd<uint32_t, scopeDevice>(own + row.bin, 1, memoryOrderRelaxed);
    });
    if (isByWarp_) {
      Threads::joinWarp();
      WEFT_NO_UNROLL
      for (uint32_t bin = Group::lane(); bin < bins; bin += Threads::kLanes) {
        total(firstBin + bin, own[bin]);
        own[bin] = 0;
      }
      Threads::joinWarp();
    } else {
      addUpWarps(firstBin, bins, total);
    }
    if (!numbers) return;

    forOwnRows<kAtOnce>(items, rowOf, [&](Row row) {
      const LaneMask lanes = lanesLike<kBins>(row);
      const bool isRow = row.bin != RoutingView::kNone;
      const uint32_t position = isRow ? own[row.bin] + Lanes::countBits(lanes & Group::lanesBefore()) : 0;
      Threads::joinWarp();
      if (isRow && lanes >> Group::lane() == 1) own[row.bin] = position + 1;
      Threads::joinWarp();
      if (isRow) take(firstBin + row.bin, row.choice, position);
    });
  }

  const RoutingView& routing_;
  const uint32_t ranks_;
  uint32_t* table_;
  const bool isByWarp_;
};

/// An array of a call.
struct Range {
  char* data;
  uint64_t bytes;
};

/// The work of `countRouting`.
struct CountStep {
  RoutingView routing;
  uint32_t ranks;
  RoutingCounts counts;
  Range outputs[3];  ///< What a fault poisons.
};

template <class Threads>
WEFT_DEVICE_INLINE void countAll(const CountStep& step, uint32_t* table) {
  const RoutingView& routing = step.routing;
  const RoutingCounts& counts = step.counts;
  BlockGroup<Threads>::grid().forEach(counts.isOnRank != nullptr ? routing.tokens * step.ranks : 0, [&](uint32_t at) {
    counts.isOnRank[at] = routing.firstOn(at % step.ranks, at / step.ranks) != RoutingView::kNone;
  });
  const auto total = [&](uint32_t bin, uint32_t count) {
    const bool isExpert = bin < routing.experts;
    int32_t* all = isExpert ? counts.perExpert : counts.perRank;
    if (all != nullptr) all[isExpert ? bin : bin - routing.experts] = static_cast<int32_t>(count);
  };
  RowCounter<Threads>(routing, step.ranks, table).run(Numbered::None, total, [](uint32_t, uint32_t, uint32_t) {});
}

}  // namespace weft::detail::experts
