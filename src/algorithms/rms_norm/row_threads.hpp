#pragma once

// How a block's threads share rows. A row is cut into vectors of 16 bytes, and each thread holds a few in registers. A
// row that its warps cannot hold at once has several segments.
//
// Few warps run on a multiprocessor, so a call's time follows the instructions that one thread runs.

#include <weft/device/team/block.hpp>

namespace weft::detail {

inline constexpr uint32_t kRowLanes = WEFT_ON_GPU ? kWarpLanes : 1;
/// From one vector that a thread holds to the next.
inline constexpr uint32_t kHeldStride = kRowLanes * sizeof(uint4);

/// `kHeldOnGpu` vectors for each thread of at most `kMostWarps`, which `kSpared` warps precede in the block. Without
/// `kSegments` it is only for rows that those can hold.
template <uint32_t kHeldOnGpu, uint32_t kMostWarps, uint32_t kSpared = 0, bool kSegments = false>
struct RowLayout {
  /// The CPU's one thread holds whole groups of FP8.
  static constexpr uint32_t kHeld = WEFT_ON_GPU ? kHeldOnGpu : 32;
  static constexpr uint32_t kWarps = kMostWarps;
  static constexpr uint32_t kSparedWarps = kSpared;
  static constexpr bool kHasSegments = kSegments || !WEFT_ON_GPU;
  static constexpr uint32_t kBytesOfGpuWarp = kHeldOnGpu * kWarpLanes * sizeof(uint4);
  static constexpr uint32_t kBytesOfGpuBlock = kWarps * kBytesOfGpuWarp;
};

/// How a GPU's block takes a call's rows.
struct RowSharing {
  uint32_t warps;      ///< Of a row.
  uint32_t shift;      ///< The rows' first warps are 2 to this power apart.
  uint32_t passBytes;  ///< Of the rows that a block takes at once.
};

WEFT_DEVICE_INLINE uint32_t rowLane() { return Block::threads().first % kRowLanes; }

/// Lanes whose numbers differ only in the bits from `kFrom` to below `kTo` all get what `join` makes of their values,
/// in pairs.
template <uint32_t kTo, uint32_t kFrom = 1, class Join>
WEFT_DEVICE_INLINE float joinInWarp(float value, Join join) {
  WEFT_UNROLL
  for (uint32_t step = kFrom; step < smaller(kTo, kRowLanes); step *= 2) {
    value = join(value, valueOfLane(kAllLanes, value, rowLane() ^ step));
  }
  return value;
}

/// A thread's place among those of its row.
template <class Layout>
class RowThreads {
 public:
  WEFT_DEVICE_INLINE explicit RowThreads(const RowSharing& sharing)
      : warps_(WEFT_ON_GPU ? sharing.warps : 1), shift_(WEFT_ON_GPU ? sharing.shift : 0) {}

  /// Which of the block's rows this thread has, if it `takesPart`.
  WEFT_DEVICE_INLINE uint32_t row() const { return warp() >> shift_; }
  WEFT_DEVICE_INLINE bool takesPart() const { return warp() < Layout::kWarps && warpInRow() < warps_; }

  WEFT_DEVICE_INLINE uint32_t lastSegment(uint32_t rowBytes) const {
    return Layout::kHasSegments ? (rowBytes - 1) / kWarpBytes >> shift_ : 0;
  }
  /// Where in the row this thread's first vector of a segment lies.
  WEFT_DEVICE_INLINE uint32_t offsetIn(uint32_t segment) const {
    return ((segment << shift_) + warpInRow()) * kWarpBytes + rowLane() * static_cast<uint32_t>(sizeof(uint4));
  }

  /// Joins the values of the row's warps in pairs. `join` must be commutative, and 0 must change no value.
  template <class Join>
  WEFT_DEVICE_INLINE float joinWarps(float own, Join join) const {
    WEFT_SHARED float ofWarps[Layout::kWarps];
    if (warps_ == 1) return own;
    synchronize();  // All have read what was there.
    if (rowLane() == 0 && (WEFT_ON_NVIDIA || takesPart())) ofWarps[warp()] = own;
    synchronize();
    const uint32_t source = rowLane() % Layout::kWarps;
    const bool exists = source < warps_ && (WEFT_ON_NVIDIA || takesPart());
    return joinInWarp<Layout::kWarps>(exists ? ofWarps[warp() - warpInRow() + source] : 0, join);
  }

 private:
  static constexpr uint32_t kWarpBytes = Layout::kHeld * kHeldStride;

  static WEFT_DEVICE_INLINE uint32_t warp() {
    return WEFT_ON_GPU ? Block::threads().first / kRowLanes - Layout::kSparedWarps : 0;
  }
  WEFT_DEVICE_INLINE uint32_t warpInRow() const { return warp() & ((1U << shift_) - 1); }

  /// NVIDIA's GPUs have a barrier for each row. Elsewhere the whole block comes here, with a row or without.
  WEFT_DEVICE_INLINE void synchronize() const {
#if WEFT_ON_NVIDIA
    static_assert(Layout::kWarps / 2 < 16);
    asm volatile("barrier.sync %0, %1;" ::"r"(1 + row()), "r"(warps_ * kWarpLanes) : "memory");
#else
    Block::all(true);
#endif
  }

  uint32_t warps_;
  uint32_t shift_;
};

}  // namespace weft::detail
