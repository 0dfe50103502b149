#pragma once

// The kernel for large calls: the bulk all-reduce with slices of whole rows. Where that copies the results to the
// output, this one normalizes them on their way.

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

template <class Format>
struct BulkNormKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr uint32_t kHeld = 8;
  static constexpr bool kTakesSegments = true;
  static constexpr uint32_t kSparedWarps = 0;
  static constexpr uint32_t kWarps = kThreads / kWarpLanes;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    WEFT_SHARED BulkPlaces places;
    using Epilogue = NormEpilogue<Math::kRanks != 0>;
    return BulkSteps<Math, Epilogue>(team, call, sum, math, places, Epilogue{team, call, arguments}).run();
  }

  BulkKernel sum;
  NormArguments arguments;

 private:
  /// `NoEpilogue` describes the members.
  template <bool kIsWhole>
  struct NormEpilogue {
    WEFT_DEVICE_INLINE void begin(Epoch epoch) const { sendParameters(team, epoch, arguments.epsBits()); }

    template <class ResultOf>
    WEFT_DEVICE_INLINE void take(uint64_t tile, uint32_t bytes, uint32_t slice, ResultOf resultOf) const {
      using Row = RowNorm<Format, BulkNormKernel, kIsWhole>;
      const uint64_t first = tile / arguments.rowBytes;
      forEachRow<Row>(arguments, first, 1, first + bytes / arguments.rowBytes, [&](const Row& row) {
        const auto at = static_cast<uint32_t>(row.offset() - tile);
        const char* result = resultOf(static_cast<int>(at / slice)) + at % slice;
        row.run(call, [&](uint32_t segment) { return row.access.template load<Reuse::ByGpu>(result, segment); });
      });
    }

    WEFT_DEVICE_INLINE bool end(Epoch epoch) const {
      return Block::all(forEachPeer(team, [&](int peer) { return hasSameEps(team, call, epoch, peer, arguments); }));
    }
    WEFT_DEVICE_INLINE PoisonNormOutputs poisonOthers() const { return {arguments}; }

    const TeamView& team;
    const KernelCall& call;
    const NormArguments& arguments;
  };
};

}  // namespace weft::detail
