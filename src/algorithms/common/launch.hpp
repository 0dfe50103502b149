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

/// Spreads the words thinly, since many narrow blocks start and finish sooner than a few wide ones. `bytes` are
/// those of the whole message.
inline Grid packetGrid(const TeamShape& shape, uint64_t words, uint64_t bytes) {
  if (!shape.onGpu) return {1, 1};
  constexpr uint64_t kFewestMovers = 128;
  constexpr uint64_t kMostMovers = kMaxPacketThreads - kWarpLanes;
  // A block that waits keeps the user's kernels off its multiprocessor, which a small message is not worth.
  const uint64_t few =
      bytes <= 128 * kKiB ? std::max<uint64_t>(bytes / (8 * kKiB), shape.ranks <= 2 ? 4 : 8) : kMaxBlocks;
  const uint64_t most = std::min<uint64_t>(few, shape.maxBlocks);
  auto blocks = static_cast<uint32_t>(inPairs(std::clamp<uint64_t>(divideUp(words, kFewestMovers), 1, most)));
  if (bytes <= 512 * kKiB) blocks = Grid::cutIfNear(blocks, shape.maxUngatedBlocks);
  const uint64_t warps = divideUp<uint64_t>(divideUp<uint64_t>(words, blocks), kWarpLanes);
  const uint64_t movers = std::clamp<uint64_t>(warps * kWarpLanes, kWarpLanes, kMostMovers);
  return {blocks, static_cast<uint32_t>(movers + kWarpLanes)};
}

/// What an exchange leaves of the budget for the kernels that run beside it, and the most blocks of such a copy or
/// reduction.
inline uint32_t blocksBesideExchange(const TeamShape& shape) { return std::min(shape.maxBlocks / 2, 8U); }
inline uint32_t mostLocalBlocks(const TeamShape& shape, Overlap overlap) {
  return overlap.startsEarly || overlap.letsNextStart ? std::max(blocksBesideExchange(shape), 1U) : shape.maxBlocks;
}

/// For a large message. A few blocks fill PCIe, and the barriers of more would only crowd it.
inline uint32_t mostBulkBlocks(const TeamShape& shape) {
  return shape.link == TeamShape::Link::HostMemory ? std::min(shape.maxBlocks, 16U) : shape.maxBlocks;
}

/// What the algorithms for large messages share.
struct BulkSpace {
  static constexpr uint32_t kStageBytes = 8 << 20;
  static constexpr uint32_t kExchangeBytes = 5 << 20;
  static constexpr uint32_t kStageRegions = 3;
  static constexpr uint32_t kResultRegions = 3;
  static constexpr uint32_t kResultRegionBytes = 2 * kExchangeBytes / kResultRegions;

  /// Where an all-reduce's ranks put the slices of their inputs, which no other kernel touches.
  char stage[kStageBytes];
  /// An epoch writes to the last two only once the owner has begun it. Between epochs they are the slots of the pipes
  /// for collectives, which are used only after a barrier and are empty when the collective ends.
  char exchange[4][kExchangeBytes];
  /// On the CPU: where the owner has each peer's part of an exchange, in its own addresses. Its header releases them.
  const char* exposed[kMaxRanks];

  /// Where an all-reduce's results wait. They have been taken before anything of a later call is written there.
  WEFT_DEVICE_INLINE char* results() { return exchange[2]; }
};
inline constexpr Workspace kBulkWorkspace{"bulk", sizeof(BulkSpace)};

}  // namespace weft::detail
