#pragma once

// How a block's threads share rows. A row is cut into vectors of 16 bytes, and each thread holds a few in registers. A
// row that its warps cannot hold at once has several segments.

#include <weft/device/team/formats.hpp>
#include <weft/device/team/moves.hpp>

namespace weft::detail {

inline constexpr uint32_t kRowLanes = WEFT_ON_GPU ? kWarpLanes : 1;

/// The lanes of each aligned run of `run`, a power of two, all get what `join` makes of their values, in pairs.
template <class Join>
WEFT_DEVICE_INLINE float joinInWarp(float value, uint32_t run, Join join) {
  WEFT_UNROLL
  for (uint32_t step = 1; step < kRowLanes; step *= 2) {
    if (step < run) value = join(value, valueOfLane(kAllLanes, value, (Block::threads().first % kRowLanes) ^ step));
  }
  return value;
}

/// A thread's place among those of its row. A `Layout` has the vectors that a GPU's thread holds as `kHeld`, the most
/// warps that take rows as `kWarps`, and those that come before them in the block as `kSparedWarps`. Without
/// `kTakesSegments` it is only for rows that its warps can hold.
template <class Layout>
class RowThreads {
 public:
  /// The CPU's one thread holds whole groups of FP8.
  static constexpr uint32_t kHeld = WEFT_ON_GPU ? Layout::kHeld : 32;

  /// A row has 2 to the power of `shift` warps, or all of the block's if those are fewer.
  WEFT_DEVICE_INLINE explicit RowThreads(uint32_t shift) : shift_(WEFT_ON_GPU ? shift : 0) {}

  WEFT_DEVICE_INLINE uint32_t rowsAtOnce() const { return larger(warps() >> shift_, 1U); }
  /// Which of those this thread has. It has none if that is out of range.
  WEFT_DEVICE_INLINE uint32_t row() const { return warp() >> shift_; }
  WEFT_DEVICE_INLINE bool isFirst() const { return vector(0, 0) == 0; }

  WEFT_DEVICE_INLINE uint32_t lastSegment(uint32_t rowBytes) const {
    if (WEFT_ON_GPU && !Layout::kTakesSegments) return 0;
    return (rowBytes - 1) / static_cast<uint32_t>(kHeld * kRowLanes * sizeof(uint4)) >> shift_;
  }
  /// The place in the row of a vector that this thread holds.
  WEFT_DEVICE_INLINE uint32_t vector(uint32_t segment, uint32_t held) const {
    return (((segment << shift_) + (warp() & warpMask())) * kHeld + held) * kRowLanes + lane();
  }

  /// For the whole block. Joins the values of a row's warps in pairs. `join` must be commutative, and 0 must change no
  /// value.
  template <class Join>
  WEFT_DEVICE_INLINE float joinWarps(float own, Join join) const {
    WEFT_SHARED float ofWarps[Layout::kWarps];
    Block::all(true);  // All have read what was there.
    if (lane() == 0 && warp() < warps()) ofWarps[warp()] = own;
    Block::all(true);
    const uint32_t source = (warp() & ~warpMask()) + (lane() & warpMask());
    return joinInWarp(source < warps() ? ofWarps[source] : 0, 1U << shift_, join);
  }

 private:
  static constexpr uint32_t kSparedWarps = WEFT_ON_GPU ? Layout::kSparedWarps : 0;

  static WEFT_DEVICE_INLINE uint32_t lane() { return Block::threads().first % kRowLanes; }
  static WEFT_DEVICE_INLINE uint32_t warp() { return Block::threads().first / kRowLanes - kSparedWarps; }
  static WEFT_DEVICE_INLINE uint32_t warps() { return Block::threads().step / kRowLanes - kSparedWarps; }
  WEFT_DEVICE_INLINE uint32_t warpMask() const { return (1U << shift_) - 1; }

  uint32_t shift_;
};

/// What a thread holds of a segment. Elements past the row's end are zeros.
template <uint32_t kHeld>
struct HeldVectors {
  /// Calls `visit(i, from)` for each, where `from[0]` is vector `i`, and on the CPU the later ones follow it. Shifting
  /// them down keeps them in a GPU's registers with one copy of the code. That uses them up.
  template <class Visit>
  WEFT_DEVICE_INLINE void consume(Visit visit) {
    WEFT_NO_UNROLL
    for (uint32_t i = 0; i < kHeld; ++i) {
      visit(i, at + (WEFT_ON_GPU ? 0 : i));
      WEFT_UNROLL
      for (uint32_t k = 1; WEFT_ON_GPU && k < kHeld; ++k) at[k - 1] = at[k];
    }
  }

  uint4 at[kHeld];
};

// These two take any alignment and length. The thread's first vector begins at `first`, in a row of so many `bytes`.

template <uint32_t kHeld>
WEFT_DEVICE_OUTLINE HeldVectors<kHeld> loadRagged(const char* row, uint32_t first, uint32_t bytes) {
  HeldVectors<kHeld> held{};
#if WEFT_ON_GPU
  WEFT_NO_UNROLL
  for (uint32_t word = 0; word < 2 * kHeld; ++word) {
    const uint32_t at = first + (word / 2 * 2 * kRowLanes + word % 2) * sizeof(uint2);
    if (at < bytes)
      storeAligned(reinterpret_cast<char*>(&held) + word * sizeof(uint2), loadBytes<uint2>(row + at, bytes - at));
  }
#else
  if (first < bytes) std::memcpy(&held, row + first, smaller<size_t>(bytes - first, sizeof held));
#endif
  return held;
}

template <uint32_t kHeld>
WEFT_DEVICE_OUTLINE void storeRagged(char* row, uint32_t first, uint32_t bytes, HeldVectors<kHeld> held) {
#if WEFT_ON_GPU
  WEFT_NO_UNROLL
  for (uint32_t word = 0; word < 2 * kHeld; ++word) {
    const uint32_t at = first + (word / 2 * 2 * kRowLanes + word % 2) * sizeof(uint2);
    if (at < bytes)
      storeBytes(row + at, bytes - at, loadAligned<uint2>(reinterpret_cast<char*>(&held) + word * sizeof(uint2)));
  }
#else
  if (first < bytes) std::memcpy(row + first, &held, smaller<size_t>(bytes - first, sizeof held));
#endif
}

/// Who uses the memory again soon, and so which cache should keep it.
enum class Reuse { None, ByGpu, ByBlock };

/// A thread's loads and stores in one row. With `kIsWhole`, the kernel is only for rows of whole, aligned vectors.
template <class Layout, bool kIsWhole>
struct RowAccess {
  static constexpr uint32_t kHeld = RowThreads<Layout>::kHeld;
  using Held = HeldVectors<kHeld>;

  WEFT_DEVICE_INLINE uint32_t offsetOf(uint32_t segment, uint32_t held) const {
    return threads.vector(segment, held) * static_cast<uint32_t>(sizeof(uint4));
  }
  WEFT_DEVICE_INLINE bool has(uint32_t segment, uint32_t held) const { return offsetOf(segment, held) < bytes; }

  template <Reuse kReuse = Reuse::None>
  WEFT_DEVICE_INLINE Held load(const char* row, uint32_t segment) const {
#if WEFT_ON_GPU
    if (kIsWhole || isWhole) {
      Held held{};
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i) {
        const char* from = row + offsetOf(segment, i);
        if (!has(segment, i)) continue;
        held.at[i] = kReuse == Reuse::ByBlock ? loadAligned<uint4>(from) : loadVector(from, kReuse == Reuse::None);
      }
      return held;
    }
#endif
    return loadRagged<kHeld>(row, offsetOf(segment, 0), bytes);
  }

  WEFT_DEVICE_INLINE void store(char* row, uint32_t segment, const Held& held) const {
#if WEFT_ON_GPU
    if (kIsWhole || isWhole) {
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i) {
        if (has(segment, i)) storeVector(row + offsetOf(segment, i), held.at[i], true);
      }
      return;
    }
#endif
    storeRagged(row, offsetOf(segment, 0), bytes, held);
  }

  RowThreads<Layout> threads;
  uint32_t bytes;  ///< 0 for a thread that has no row, and only joins the block's barriers.
  bool isWhole;
};

/// The elements of a vector, as floats.
template <class Format>
struct VectorValues {
  static constexpr uint32_t kCount = sizeof(uint4) / sizeof(typename Format::Stored);

  WEFT_DEVICE_INLINE explicit VectorValues(uint4 vector) {
    const auto elements = bitCast<Elements>(vector);
    WEFT_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) at[i] = Format::widen(elements.at[i]);
  }

  WEFT_DEVICE_INLINE uint4 rounded() const {
    Elements elements;
    WEFT_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) elements.at[i] = Format::narrow(at[i]);
    return bitCast<uint4>(elements);
  }

  float at[kCount];

 private:
  struct Elements {
    typename Format::Stored at[kCount];
  };
};

/// The rounded sums, which are those of an all-reduce of two ranks.
template <class Format, uint32_t kHeld>
WEFT_DEVICE_INLINE void addHeld(HeldVectors<kHeld>& sums, const HeldVectors<kHeld>& addends) {
  WEFT_UNROLL
  for (uint32_t i = 0; i < kHeld; ++i) {
    uint4& a = sums.at[i];
    const uint4& b = addends.at[i];
    if constexpr (kAddsPairs<Format>) {
      a = {Format::addPairs(a.x, b.x), Format::addPairs(a.y, b.y), Format::addPairs(a.z, b.z),
           Format::addPairs(a.w, b.w)};
    } else {
      VectorValues<Format> values(a);
      const VectorValues<Format> more(b);
      WEFT_UNROLL
      for (uint32_t k = 0; k < values.kCount; ++k) values.at[k] += more.at[k];
      a = values.rounded();
    }
  }
}

}  // namespace weft::detail
