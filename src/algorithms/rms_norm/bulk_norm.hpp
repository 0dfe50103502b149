#pragma once

// The kernel for large calls: the bulk all-reduce with slices of whole rows. Where that copies the results to the
// output, this one normalizes them on their way.

#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

template <class Format>
struct BulkNormKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  using Layout = RowLayout</*kHeldOnGpu=*/4, kThreads / kWarpLanes>;
  static constexpr int kFixedRanks = 2 | 4 | 8;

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
      forEachRow<Layout, kIsWhole>(arguments, tile, passBytesOf(arguments), tile + bytes, [&](auto row) {
        const auto at = static_cast<uint32_t>(row.offset - tile);
        const auto rank = static_cast<int>(at / slice);
        const char* result = resultOf(rank) + (at - int64_t{rank} * slice);
        normalizeRow<Format>(row, call, [&](auto part) { return part.template load<Reuse::ByGpu>(result); });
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
