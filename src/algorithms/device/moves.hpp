#pragma once

#include "algorithms/device/block.hpp"

#if WEFT_ON_GPU
#include "algorithms/math/gpu_access.hpp"
#else
#include "algorithms/math/cpu_stream.hpp"
#endif

namespace weft::detail {

/// What a warp copies with all its loads under way at once.
inline constexpr uint32_t kMoveUnitBytes = 8 << 10;

#if WEFT_ON_GPU

__device__ WEFT_NO_INLINE inline void moveRagged(char* to, const char* from, uint32_t bytes) {
  const uint32_t lane = threadIdx.x % kWarpLanes;
  if ((addressOf(to) ^ addressOf(from)) % sizeof(uint4) == 0)
    return copyWords<uint4>(to, from, bytes, lane, kWarpLanes);
  copyNarrow(to, from, bytes, lane, kWarpLanes);
}

template <Toward kToward>
__device__ __forceinline__ void moveUnit(char* to, const char* from, uint32_t bytes) {
  constexpr uint32_t kStride = kWarpLanes * sizeof(uint4);
  constexpr uint32_t kDepth = kMoveUnitBytes / kStride;
  if ((addressOf(to) | addressOf(from) | bytes) % sizeof(uint4) != 0) return moveRagged(to, from, bytes);
  const uint32_t own = threadIdx.x % kWarpLanes * sizeof(uint4);
  uint4 held[kDepth] = {};  // Else the compiler keeps these registers for the whole kernel.
  WEFT_UNROLL
  for (uint32_t d = 0; d < kDepth; ++d) {
    if (own + d * kStride < bytes) held[d] = loadVector(from + own + d * kStride, kToward == Toward::Scratch);
  }
  WEFT_UNROLL
  for (uint32_t d = 0; d < kDepth; ++d) {
    if (own + d * kStride < bytes) storeVector(to + own + d * kStride, held[d], kToward == Toward::Output);
  }
}

#endif

/// The block makes `move(0)` to `move(count - 1)`, of any lengths and alignments. Its warps take their units in turn,
/// except for the first `kSparedWarps`.
template <Toward kToward, uint32_t kSparedWarps = 0, class MoveOf>
WEFT_DEVICE_INLINE void makeMoves(uint32_t count, MoveOf move) {
#if WEFT_ON_GPU
  constexpr uint32_t kWarps = kBulkThreads / kWarpLanes - kSparedWarps;
  uint32_t unit = threadIdx.x / kWarpLanes - kSparedWarps;
  if (unit >= kWarps) return;
  WEFT_NO_UNROLL
  for (uint32_t index = 0; index < count; ++index) {
    const Move each = move(index);
    const uint32_t units = each.to != each.from ? divideUp(each.bytes, kMoveUnitBytes) : 0;
    WEFT_NO_UNROLL
    for (; unit < units; unit += kWarps) {
      const uint32_t at = unit * kMoveUnitBytes;
      moveUnit<kToward>(each.to + at, each.from + at, smaller(each.bytes - at, uint32_t{kMoveUnitBytes}));
    }
    unit -= units;
  }
#else
  for (uint32_t index = 0; index < count; ++index) {
    const Move each = move(index);
    if (each.bytes > 0 && each.to != each.from) std::memcpy(each.to, each.from, each.bytes);
  }
#endif
}

/// The same, toward scratch that a peer reads next.
template <uint32_t kSparedWarps = 0, class MoveOf>
WEFT_DEVICE_INLINE void stageMoves(uint32_t count, MoveOf move) {
#if WEFT_ON_GPU
  makeMoves<Toward::Scratch, kSparedWarps>(count, move);
#else
  for (uint32_t index = 0; index < count; ++index) {
    const Move each = move(index);
    copyForOtherCore(each.to, each.from, each.bytes);
  }
#endif
}

}  // namespace weft::detail
