#pragma once

// The threads that run a call: a grid on a GPU, and one block of one thread on the CPU.

#include <weft/device/team/team_view.hpp>
#include <weft/device/warp.hpp>

/// A variable that a block's threads share.
#if WEFT_ON_GPU
#define WEFT_SHARED __shared__
#else
#define WEFT_SHARED
#endif

namespace weft::detail {

// Two blocks of either kind fit on a multiprocessor.
inline constexpr uint32_t kMaxPacketThreads = 512 + kWarpLanes;
inline constexpr uint32_t kBulkThreads = 256;
/// The ranks whose packets a thread waits for at once.
inline constexpr int kPacketGroup = 4;

/// A thread's items in a loop that many share.
struct Portion {
  uint32_t first;
  uint32_t step;
};

struct Block {
#if WEFT_ON_GPU
  static __device__ uint32_t index() { return blockIdx.x; }
  static __device__ uint32_t count() { return gridDim.x; }
  static __device__ Portion threads() { return {threadIdx.x, blockDim.x}; }
  /// Joins the block's threads, and tells each whether all came with `holds`.
  static __device__ bool all(bool holds) { return allInBlock(holds); }

  // In the packet algorithms a block's first warp checks the call while the others move data, so it costs no time.
  static __device__ bool checks() { return threadIdx.x < kWarpLanes; }
  static __device__ bool moves() { return !checks(); }
  static __device__ Portion movers() {
    const uint32_t each = blockDim.x - kWarpLanes;
    return {blockIdx.x * each + threadIdx.x - kWarpLanes, gridDim.x * each};
  }
#else
  static WEFT_DEVICE_INLINE uint32_t index() { return 0; }
  static WEFT_DEVICE_INLINE uint32_t count() { return 1; }
  static WEFT_DEVICE_INLINE Portion threads() { return {0, 1}; }
  static WEFT_DEVICE_INLINE bool all(bool holds) { return holds; }
  static WEFT_DEVICE_INLINE bool checks() { return true; }
  static WEFT_DEVICE_INLINE bool moves() { return true; }
  static WEFT_DEVICE_INLINE Portion movers() { return threads(); }
#endif

  static WEFT_DEVICE_INLINE bool isLeader() { return threads().first == 0; }
};

/// Calls `visit(peer)` for this thread's share of the peers, for as long as it returns true. On a GPU the lanes of the
/// first warp have one each.
template <class Visit>
WEFT_DEVICE_INLINE bool forEachPeer(const TeamView& team, Visit visit) {
#if WEFT_ON_GPU
  static_assert(kMaxRanks <= kWarpLanes);
  const auto peer = static_cast<int>(threadIdx.x);
  return peer >= team.size || peer == team.rank || visit(peer);
#else
  for (int peer = 0; peer < team.size; ++peer) {
    if (peer != team.rank && !visit(peer)) return false;
  }
  return true;
#endif
}

}  // namespace weft::detail
