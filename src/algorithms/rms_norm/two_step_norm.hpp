#pragma once

// The kernels that follow a separate all-reduce.

#include <weft/device/team/local_kernel.hpp>

#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

/// Normalizes the sums that an all-reduce has left in the output.
template <class Format>
struct NormKernel {
  static constexpr uint32_t kThreads = 512;
  using Layout = RowLayout</*kHeldOnGpu=*/4, kThreads / kWarpLanes, /*kSpared=*/0, /*kSegments=*/true>;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const Epoch epoch = Epoch::begin(team, call);
    // This comes first, since it also shows the host that a replayed kernel has begun.
    bool ok = epoch.healthy && checkSameCall(team, epoch, [](int) { return true; });
    if (ok) sendNormHeaders(team, call, epoch, arguments);
    forEachRow<Layout, false>(arguments, call, [&](auto row) {
      normalizeRow<Format>(row, call, [&](auto part) { return part.load(call.out + row.offset); });
    });
    ok = ok && forEachPeer(team, [&](int peer) { return hasSameEps(team, call, epoch, peer, arguments); });
    return endCall(team, call, epoch, ok && haveIslandsAgreed(team), PoisonNormOutputs{arguments});
  }

  WEFT_DEVICE_INLINE bool haveIslandsAgreed(const TeamView& team) const {
    if (extremes == nullptr || !Block::isLeader() || extremes[0] == ~extremes[1]) return true;
    const uint64_t other = extremes[0] != arguments.epsBits() ? extremes[0] : ~extremes[1];
    recordFault(team.watch(team.rank), FaultCause::DifferentEps, Awaited::Nothing, arguments.epsBits(), other);
    return false;
  }

  NormArguments arguments;
  /// Across islands, the largest of all ranks' `epsBits()`, and the largest of their complements.
  const uint64_t* extremes;
};

/// Writes this rank's values for the all-reduce that gives `NormKernel::extremes`.
struct ExtremesKernel {
  static constexpr uint32_t kThreads = kWarpLanes;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const LocalKernel local(team, call, LocalKernel::loadEpoch(team, call));
    if (Block::isLeader()) {
      extremes[0] = own;
      extremes[1] = ~own;
    }
    return local.end(local.isHealthy(), [] {});
  }

  uint64_t* extremes;
  uint64_t own;
};

}  // namespace weft::detail
