#pragma once

#include <weft/device/team/local_kernel.hpp>

#include "algorithms/common/launch.hpp"

namespace weft::detail {

#if WEFT_COMPILES_KERNELS

template <class Format>
__device__ WEFT_NO_INLINE void reducePairAs(Rule rule, Move move, const char* addend) {
  GpuMath<Format, 0>(rule).reducePair(move, addend);
}

/// For kernels that serve all types, since the network is what bounds them.
__device__ inline void reducePairOf(DataType type, Rule rule, Move move, const char* addend) {
  withFormat(type, [&](auto format) { reducePairAs<decltype(format)>(rule, move, addend); });
}

#endif

/// Reduces pairs of buffers of one rank and one length, in their order. A pair may use the results of earlier ones.
struct PairReductions {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kMayOverlap = true;
  static constexpr uint32_t kMaxPairs = 64;

  struct Pair {
    char* to;
    const char* first;
    const char* second;
    Rule rule;
  };

  uint32_t bytes;
  uint32_t count;
  Pair pairs[kMaxPairs];

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call,
                                     [[maybe_unused]] const Math& math) const {
    constexpr uint32_t kShareUnit = 512;
    const LocalKernel localKernel(team, call, LocalKernel::loadEpoch(team, call));
    const uint32_t share = roundUp(divideUp(bytes, Block::count()), kShareUnit);
    const uint32_t at = smaller(bytes, share * Block::index());
    for (uint32_t index = 0; index < count && Block::all(localKernel.isHealthy()); ++index) {
      const Pair& pair = pairs[index];
      const Move move{pair.to + at, pair.second + at, smaller(bytes - at, share)};
#if WEFT_ON_GPU
      reducePairOf(call.type, pair.rule, move, pair.first + at);
#else
      math.withRule(pair.rule).reducePair(move, pair.first + at);
#endif
    }
    return localKernel.end(localKernel.isHealthy(), [] {});
  }
};

}  // namespace weft::detail
