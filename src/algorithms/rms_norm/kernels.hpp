#pragma once

// The kernels of an all-reduce with a residual and an RMSNorm. A block takes whole rows.

#include <weft/device/team/local_kernel.hpp>

#include "algorithms/all_reduce/packet_steps.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

/// A block that has failed poisons its own rows, so each row of every output is right or poisoned.
template <class Format>
WEFT_DEVICE_INLINE bool endNorm(const TeamView& team, const KernelCall& call, Epoch epoch, bool succeeded,
                                const NormArguments& arguments, uint64_t first, uint64_t end) {
  if (__builtin_expect(!Block::all(succeeded), 0)) {
    forEachRow<Format>(arguments, call, first, end, [](const RowNorm<Format>& row, uint64_t) { row.poisonOutputs(); });
  }
  return endCall(team, call, epoch, succeeded);
}

/// Every rank sends some rows to every peer in packets, and normalizes each as it sums it: one crossing, one kernel.
template <class Format>
struct OneShotNormKernel {
  static constexpr uint32_t kThreads = kNormThreads;
  using Row = RowNorm<Format>;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    const PacketSteps<Math> steps(team, call, math);
    const uint32_t rowWords = divideUp<uint32_t>(arguments.norm.hidden, kNormUnit) * Row::kUnitWords;
    const auto words = static_cast<uint32_t>(end - first) * rowWords;
    const auto placeOf = [&](uint64_t row, uint32_t unit) {
      return static_cast<uint32_t>(row) * rowWords + unit * Row::kUnitWords;
    };

    bool ok = steps.epoch().healthy;
    if (ok) {
      sendNormHeaders(team, call, steps.epoch(), arguments.agreed());
      forEachRow<Format>(arguments, call, first, end, [&](const Row& row, uint64_t index) {
        row.forEachUnit([&](uint32_t unit) {
          const typename Row::Unit own = row.unitIn(call.in, unit);
          WEFT_UNROLL
          for (uint32_t word = 0; word < Row::kUnitWords; ++word) {
            steps.broadcast(steps.rank() * words + placeOf(index, unit) + word, own.words[word]);
          }
        });
      });
      ok = checkSameNorm(team, call, steps.epoch(), arguments.agreed());
    }
    forEachRow<Format>(arguments, call, first, end, [&](const Row& row, uint64_t index) {
      row.run([&](uint32_t unit) {
        typename Row::Unit sum = row.unitIn(call.in, unit);
        WEFT_UNROLL
        for (uint32_t word = 0; word < Row::kUnitWords; ++word) {
          ok = ok && steps.reduceColumn(placeOf(index, unit) + word, words, sum.words[word]);
        }
        return sum;
      });
    });
    return endNorm<Format>(team, call, steps.epoch(), ok, arguments, first, end);
  }

  NormArguments arguments;
  uint64_t first;  ///< Of the tokens.
  uint64_t end;
};

/// Normalizes the sums that an all-reduce has left in the output.
template <class Format>
struct NormKernel {
  static constexpr uint32_t kThreads = kNormThreads;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const Epoch epoch = Epoch::begin(team, call);
    if (epoch.healthy) sendNormHeaders(team, call, epoch, arguments.agreed());
    // The check comes first, since it also shows the host that a replayed kernel has begun.
    const bool ok = epoch.healthy && checkSameNorm(team, call, epoch, arguments.agreed()) && haveIslandsAgreed(team);
    forEachRow<Format>(arguments, call, 0, arguments.tokens, [&](const RowNorm<Format>& row, uint64_t) {
      row.run([&](uint32_t unit) { return row.unitIn(call.out, unit); });
    });
    return endNorm<Format>(team, call, epoch, ok, arguments, 0, arguments.tokens);
  }

  WEFT_DEVICE_INLINE bool haveIslandsAgreed(const TeamView& team) const {
    if (extremes == nullptr || !Block::isLeader() || extremes[0] == ~extremes[1]) return true;
    const uint64_t other = extremes[0] != arguments.agreed() ? extremes[0] : ~extremes[1];
    recordFault(team.watch(team.rank), FaultCause::DifferentNorms, Awaited::Nothing, arguments.agreed(), other);
    return false;
  }

  NormArguments arguments;
  /// Across islands, the largest of all ranks' `agreed()`, and the largest of their complements.
  const uint64_t* extremes;
};

/// Starts those two.
struct ExtremesKernel {
  static constexpr uint32_t kThreads = kWarpLanes;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const LocalKernel local(team, call, LocalKernel::loadEpoch(team, call));
    if (Block::isLeader()) {
      extremes[0] = agreed;
      extremes[1] = ~agreed;
    }
    return local.end(local.isHealthy(), [] {});
  }

  uint64_t* extremes;
  uint64_t agreed;
};

/// kernels.cu has them.
template <class Format>
GpuKernel findOneShotNormKernel();

}  // namespace weft::detail
