#pragma once

// A block's copies between the caller's buffers and the scratch.

#include <weft/device/team/block.hpp>

namespace weft::detail {

#if WEFT_COMPILES_KERNELS
// Each byte is touched once, so none is worth a place in the multiprocessor's cache. One that is `passing` through on
// its way to or from scratch is also the first to leave the L2 cache, so that the scratch stays there.
#if WEFT_FOR_AMD

using NativeVector [[gnu::may_alias]] = uint32_t __attribute__((ext_vector_type(4)));

__device__ __forceinline__ uint4 loadVector(const char* from, bool passing) {
  const auto* source = reinterpret_cast<const NativeVector*>(from);
  const NativeVector v = passing ? __builtin_nontemporal_load(source) : *source;
  return {v.x, v.y, v.z, v.w};
}

__device__ __forceinline__ void storeVector(char* to, uint4 v, bool passing) {
  auto* target = reinterpret_cast<NativeVector*>(to);
  const NativeVector native{v.x, v.y, v.z, v.w};
  if (passing) return __builtin_nontemporal_store(native, target);
  *target = native;
}

#else

__device__ __forceinline__ uint4 loadVector(const char* from, bool passing) {
  uint4 v;
  if (passing) {  // NOLINT(bugprone-branch-clone): it does not read the assembly
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from)
                 : "memory");
  } else {
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from)
                 : "memory");
  }
  return v;
}

__device__ __forceinline__ void storeVector(char* to, uint4 v, bool passing) {
  if (passing) {  // NOLINT(bugprone-branch-clone): it does not read the assembly
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
  } else {
    asm volatile("st.global.cg.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
  }
}

#endif
#endif

/// Copies to memory that another core has read, and will read again. `to` is aligned to a cache line. A release that
/// follows covers the copy.
WEFT_API void copyForOtherCore(char* to, const char* from, size_t bytes);

/// What a warp copies with all its loads under way at once.
inline constexpr uint32_t kMoveUnitBytes = 8 << 10;

#if WEFT_ON_GPU

/// The 16 bytes that begin `skew` bytes into this lane's vector, and end in the next lane's.
__device__ __forceinline__ uint4 shiftAcrossLanes(uint4 own, uint32_t skew) {
  const auto next = [](uint32_t word) { return valueOfLane(kAllLanes, word, (threadIdx.x + 1) % kWarpLanes); };
  uint32_t words[] = {own.x, own.y, own.z, own.w, next(own.x), next(own.y), next(own.z), next(own.w)};
  WEFT_UNROLL
  for (int i = 0; i < 6; ++i) words[i] = (skew & 8U) != 0 ? words[i + 2] : words[i];
  WEFT_UNROLL
  for (int i = 0; i < 5; ++i) words[i] = (skew & 4U) != 0 ? words[i + 1] : words[i];
  const auto at = [&](int i) {
    return static_cast<uint32_t>((uint64_t{words[i + 1]} << 32U | words[i]) >> (skew % 4 * 8));
  };
  return {at(0), at(1), at(2), at(3)};
}

/// Both ends take aligned vectors however they lie to each other, since narrow accesses crawl over PCIe.
__device__ WEFT_NO_INLINE inline void moveRagged(char* to, const char* from, uint32_t bytes) {
  constexpr uint32_t kVector = sizeof(uint4);
  constexpr uint32_t kRow = kWarpLanes - 1;  // The last lane only loads.
  constexpr uint32_t kDepth = 6;
  const uint32_t lane = threadIdx.x % kWarpLanes;
  if ((addressOf(to) ^ addressOf(from)) % kVector == 0) return copyWords<uint4>(to, from, bytes, lane, kWarpLanes);

  // The edges are wide enough that no vector reaches outside the source.
  const uint32_t head = smaller<uint32_t>(bytes, kVector + -addressOf(to) % kVector);
  const uint32_t vectors = larger((bytes - head) / kVector, 1U) - 1;
  const uint32_t skew = addressOf(from + head) % kVector;
  WEFT_NO_UNROLL
  for (uint32_t first = 0; first < vectors; first += kDepth * kRow) {
    uint4 held[kDepth] = {};
    WEFT_UNROLL
    for (uint32_t d = 0; d < kDepth; ++d) {
      const uint32_t index = first + d * kRow + lane;
      if (index <= vectors) held[d] = loadVector(from + head - skew + index * kVector, false);
    }
    WEFT_UNROLL
    for (uint32_t d = 0; d < kDepth; ++d) {
      const uint32_t index = first + d * kRow + lane;
      const uint4 shifted = shiftAcrossLanes(held[d], skew);
      if (lane < kRow && index < vectors) storeVector(to + head + index * kVector, shifted, false);
    }
  }
  const uint32_t tail = head + vectors * kVector + lane;
  const char atHead = lane < head ? from[lane] : 0;
  if (tail < bytes) to[tail] = from[tail];
  if (lane < head) to[lane] = atHead;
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

/// Calls `take(unit)` for this warp's units of `move(0)` to `move(count - 1)`. The warps take them in turn, except for
/// the first `kSparedWarps`.
template <uint32_t kSparedWarps, class MoveOf, class Take>
__device__ __forceinline__ void forEachUnit(uint32_t count, MoveOf move, Take take) {
  constexpr uint32_t kWarps = kBulkThreads / kWarpLanes - kSparedWarps;
  uint32_t unit = threadIdx.x / kWarpLanes - kSparedWarps;
  if (unit >= kWarps) return;
  WEFT_NO_UNROLL
  for (uint32_t index = 0; index < count; ++index) {
    const Move each = move(index);
    const uint32_t units = divideUp(each.bytes, kMoveUnitBytes);
    WEFT_NO_UNROLL
    for (; unit < units; unit += kWarps) {
      const uint32_t at = unit * kMoveUnitBytes;
      take(Move{each.to + at, each.from + at, smaller(each.bytes - at, uint32_t{kMoveUnitBytes})});
    }
    unit -= units;
  }
}

#endif

/// The block makes `move(0)` to `move(count - 1)`, of any lengths and alignments, without its first `kSparedWarps`.
template <Toward kToward, uint32_t kSparedWarps = 0, class MoveOf>
WEFT_DEVICE_INLINE void makeMoves(uint32_t count, MoveOf move) {
#if WEFT_ON_GPU
  const auto unlessInPlace = [&](uint32_t index) {
    const Move each = move(index);
    return Move{each.to, each.from, each.to != each.from ? each.bytes : 0};
  };
  forEachUnit<kSparedWarps>(count, unlessInPlace, [](Move unit) { moveUnit<kToward>(unit.to, unit.from, unit.bytes); });
#else
  for (uint32_t index = 0; index < count; ++index) {
    const Move each = move(index);
    if (each.bytes > 0 && each.to != each.from) std::memcpy(each.to, each.from, each.bytes);
  }
#endif
}

/// The same for moves of at most `longest`, none of which is in place. Each warp looks only at those that it has a part
/// in.
template <Toward kToward, uint32_t kSparedWarps = 0, class MoveOf>
WEFT_DEVICE_INLINE void makeEvenMoves(uint32_t count, [[maybe_unused]] uint32_t longest, MoveOf move) {
#if WEFT_ON_GPU
  constexpr uint32_t kWarps = kBulkThreads / kWarpLanes - kSparedWarps;
  const uint32_t first = threadIdx.x / kWarpLanes - kSparedWarps;
  if (first >= kWarps) return;
  WEFT_NO_UNROLL
  for (uint32_t unit = first; unit < count * divideUp(longest, kMoveUnitBytes); unit += kWarps) {
    const Move each = move(unit % count);
    const uint32_t at = unit / count * kMoveUnitBytes;
    if (at < each.bytes)
      moveUnit<kToward>(each.to + at, each.from + at, smaller(each.bytes - at, uint32_t{kMoveUnitBytes}));
  }
#else
  makeMoves<kToward>(count, move);
#endif
}

/// Like `makeMoves`, toward scratch that a peer reads next.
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

/// Starts to load what the block is about to read.
WEFT_DEVICE_INLINE void prefetchSpan([[maybe_unused]] const char* from, [[maybe_unused]] uint32_t bytes) {
#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 900
  constexpr uint32_t kUnit = 16;
  // The first warp is busy with barriers.
  if (threadIdx.x == kWarpLanes && addressOf(from) % kUnit == 0 && bytes >= kUnit) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes / kUnit * kUnit) : "memory");
  }
#endif
}

inline constexpr uint32_t kGpuLineBytes = 128;

/// Drops `count` spans of whole lines, at `from(0)` and so on in this GPU's memory, that the block has finished with,
/// so that they are not written back. This counts as a store of junk, which a barrier must order before the next store
/// there.
template <class From>
WEFT_DEVICE_INLINE void discardSpans([[maybe_unused]] uint32_t count, [[maybe_unused]] uint32_t bytes,
                                     [[maybe_unused]] From from) {
#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 800
  const uint32_t lines = bytes / kGpuLineBytes;
  __syncthreads();
  WEFT_NO_UNROLL
  for (uint32_t line = threadIdx.x; line < count * lines; line += kBulkThreads) {
    const uint32_t span = count == 1 ? 0 : line / lines;
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(from(span) + (line - span * lines) * kGpuLineBytes) : "memory");
  }
#endif
}

}  // namespace weft::detail
