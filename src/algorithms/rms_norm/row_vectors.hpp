#pragma once

// The vectors that a thread holds of a row: their loads, their stores and their elements.

#include <weft/device/team/formats.hpp>
#include <weft/device/team/moves.hpp>

#include "algorithms/rms_norm/row_threads.hpp"

namespace weft::detail {

/// Elements past the row's end are zeros.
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
      for (uint32_t k = 0; WEFT_ON_GPU && k + 1 < kHeld; ++k) at[k] = at[k + 1];
    }
  }

  uint4 at[kHeld];
};

// These two take any alignment and length. The row ends `left` bytes after the thread's first vector begins.

template <uint32_t kHeld>
WEFT_DEVICE_OUTLINE HeldVectors<kHeld> loadRagged(const char* from, uint32_t left) {
  HeldVectors<kHeld> held{};
#if WEFT_ON_GPU
  WEFT_NO_UNROLL
  for (uint32_t word = 0; word < 2 * kHeld; ++word) {
    const uint32_t at = word / 2 * kHeldStride + word % 2 * sizeof(uint2);
    char* to = reinterpret_cast<char*>(&held) + word * sizeof(uint2);
    if (at < left) storeAligned(to, loadBytes<uint2>(from + at, left - at));
  }
#else
  if (left > 0) std::memcpy(static_cast<void*>(&held), from, smaller<size_t>(left, sizeof held));
#endif
  return held;
}

template <uint32_t kHeld>
WEFT_DEVICE_OUTLINE void storeRagged(char* to, uint32_t left, HeldVectors<kHeld> held) {
#if WEFT_ON_GPU
  WEFT_NO_UNROLL
  for (uint32_t word = 0; word < 2 * kHeld; ++word) {
    const uint32_t at = word / 2 * kHeldStride + word % 2 * sizeof(uint2);
    const char* from = reinterpret_cast<const char*>(&held) + word * sizeof(uint2);
    if (at < left) storeBytes(to + at, left - at, loadAligned<uint2>(from));
  }
#else
  if (left > 0) std::memcpy(to, &held, smaller<size_t>(left, sizeof held));
#endif
}

/// Who uses the memory again soon, and so which cache should keep it.
enum class Reuse { None, ByGpu, ByBlock };

/// A thread's part of a segment. With `kIsWhole`, the kernel is only for rows of whole, aligned vectors.
template <uint32_t kVectors, bool kIsWhole>
struct RowPart {
  static constexpr uint32_t kHeld = kVectors;
  using Held = HeldVectors<kHeld>;

  WEFT_DEVICE_INLINE bool has(uint32_t held) const { return held * kHeldStride < left; }

  template <Reuse kReuse = Reuse::None>
  WEFT_DEVICE_INLINE Held load(const void* row) const {
    const char* from = static_cast<const char*>(row) + offset;
#if WEFT_ON_GPU
    if (kIsWhole || isWhole) {
      Held held{};
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i, from += kHeldStride) {
        if (!has(i)) continue;
        held.at[i] = kReuse == Reuse::ByBlock ? loadAligned<uint4>(from) : loadVector(from, kReuse == Reuse::None);
      }
      return held;
    }
#endif
    return loadRagged<kHeld>(from, left);
  }

  WEFT_DEVICE_INLINE void store(char* row, const Held& held) const {
    char* to = row + offset;
#if WEFT_ON_GPU
    if (kIsWhole || isWhole) {
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i, to += kHeldStride) {
        if (has(i)) storeVector(to, held.at[i], true);
      }
      return;
    }
#endif
    storeRagged(to, left, held);
  }

  uint32_t offset;  ///< Of the first vector, in the row.
  uint32_t left;    ///< From there to the row's end, or 0.
  bool isWhole;
};

/// The elements of a vector, as floats.
template <class Format>
struct VectorValues {
  static constexpr uint32_t kCount = sizeof(uint4) / sizeof(typename Format::Stored);

  WEFT_DEVICE_INLINE explicit VectorValues(uint4 vector) {
    if constexpr (WEFT_ON_GPU && std::is_same_v<Format, BFloat16>) {
      // One instruction for each, where taking the halves apart first would need two.
      const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
      WEFT_UNROLL
      for (uint32_t i = 0; i < kCount; ++i) {
        at[i] = bitCast<float>(i % 2 == 0 ? words[i / 2] << 16U : words[i / 2] & 0xffff0000U);
      }
    } else {
      const auto elements = bitCast<Elements>(vector);
      WEFT_UNROLL
      for (uint32_t i = 0; i < kCount; ++i) at[i] = Format::widen(elements.at[i]);
    }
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
