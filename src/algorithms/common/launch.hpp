#pragma once

// How the built-in algorithms find, load and launch their kernels. Each one's file has the kernel, and then the host's
// part, which a GPU's compiler does not read.

#include <algorithm>
#include <weft/algorithm.hpp>

namespace weft::detail {

inline constexpr uint64_t kKiB = 1024;

// The files named kernels.cu instantiate these two.

/// `fixedRanks` is from `fixedRanksFor`, or 0 for the general kernel.
template <class Body>
GpuKernel findReducingKernel(DataType type, int fixedRanks);
template <class Body>
GpuKernel findCopyingKernel();

/// The sums that models make have kernels of their own for 2, 4 and 8 ranks.
inline int fixedRanksFor(const CheckedCall& call, int ranks) {
  const bool isPlainSum = call.rule.combine == Combine::Add && (call.rule.divisor & (call.rule.divisor - 1)) == 0;
  if (!isPlainSum || call.scalar || ranks < 2 || ranks > 8) return 0;
  if (ranks == 2) return 2;
  return ranks <= 4 ? 4 : 8;
}

#if !WEFT_COMPILES_KERNELS

/// For all team sizes, so that no later team has to load one while this team's kernels wait.
template <class Body>
void loadReducingKernels(Launcher& launcher) {
  for (int type = 0; type < kDataTypeCount; ++type) {
    for (const int ranks : {0, 2, 4, 8}) launcher.load(findReducingKernel<Body>(static_cast<DataType>(type), ranks));
  }
}

template <class Body>
void launchReducing(Launcher& launcher, const CheckedCall& call, Grid grid, const Body& body, int fixedRanks) {
  if (!launcher.shape().onGpu) return launcher.launchOnCpu<CpuMath>(call, body);
  launcher.launchOnGpu(call, grid, findReducingKernel<Body>(call.type, fixedRanks), &body);
}

template <class Body>
void launchCopying(Launcher& launcher, const CheckedCall& call, Grid grid, const Body& body) {
  if (!launcher.shape().onGpu) return launcher.launchOnCpu<NoMath>(call, body);
  launcher.launchOnGpu(call, grid, findCopyingKernel<Body>(), &body);
}

#endif

/// Each fills a packet.
inline uint64_t wordsIn(uint64_t bytes) { return divideUp<uint64_t>(bytes, sizeof(uint2)); }

/// Spreads the words thinly, since many narrow blocks start and finish sooner than a few wide ones.
inline Grid packetGrid(const TeamShape& shape, uint64_t words) {
  if (!shape.onGpu) return {1, 1};
  constexpr uint64_t kFewestMovers = 128;
  constexpr uint64_t kMostMovers = kMaxPacketThreads - kWarpLanes;
  const uint64_t blocks = std::clamp<uint64_t>(divideUp(words, kFewestMovers), 1, shape.maxBlocks);
  const uint64_t warps = divideUp<uint64_t>(divideUp(words, blocks), kWarpLanes);
  const uint64_t movers = std::clamp<uint64_t>(warps * kWarpLanes, kWarpLanes, kMostMovers);
  return {static_cast<uint32_t>(blocks), static_cast<uint32_t>(movers + kWarpLanes)};
}

/// What the algorithms for large messages share.
struct BulkSpace {
  static constexpr uint32_t kStageBytes = 8 << 20;
  static constexpr uint32_t kExchangeBytes = 5 << 20;
  static constexpr uint32_t kResultRegions = 3;
  static constexpr uint32_t kResultRegionBytes = 2 * kExchangeBytes / kResultRegions;

  /// An all-reduce has one region for each rank. A peer's holds its part of the input; on a GPU the owner's holds the
  /// result.
  char stage[kStageBytes];
  /// An epoch writes to the last two only once the owner has begun it. Between epochs they are the slots of the pipes
  /// for collectives, which are used only after a barrier and are empty when the collective ends.
  char exchange[4][kExchangeBytes];
  /// On the CPU: where the owner has each peer's part of an exchange, in its own addresses. Its header releases them.
  const char* exposed[kMaxRanks];

  /// Where an all-reduce on registered inputs leaves its results for the peers. They have pulled them before anything
  /// of a later call is written there.
  WEFT_DEVICE_INLINE char* results() { return exchange[2]; }
  static WEFT_DEVICE_INLINE constexpr uint32_t regionBytes(int ranks) { return kStageBytes / ranks / 4096 * 4096; }
};
inline constexpr Workspace kBulkWorkspace{"bulk", sizeof(BulkSpace)};

}  // namespace weft::detail
