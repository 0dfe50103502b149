#pragma once

// What a warp does with rows: copies, the sums of a combine and the FP8 of a dispatch. No step depends on how threads
// share the elements, so every device gets the same bits.

#include <weft/device/team/formats.hpp>

#include "experts/threads.hpp"

namespace weft::detail::experts {

/// What a lane loads at once, where all rows are aligned to it.
inline constexpr uint32_t kWordBytes = 16;
/// The loads that a lane has under way. Fewer do not hide the latency of a GPU's memory, and more take too many
/// registers.
inline constexpr uint32_t kCopyLoads = 4;
inline constexpr uint32_t kSumLoads = 8;
/// The least bytes of a row that a warp takes.
template <class Threads>
inline constexpr uint32_t kPieceUnit = Threads::kLanes * kWordBytes;
/// The elements that a lane quantizes at a time.
inline constexpr uint32_t kVector = 8;
/// The elements that share a scale.
inline constexpr uint32_t kScaleGroup = 128;

template <class Stored, uint32_t kCount>
struct alignas(smaller<size_t>(kCount * sizeof(Stored), kWordBytes)) Vector {
  WEFT_DEVICE_INLINE static bool isWhole(const char* at, uint32_t count) {
    return count >= kCount && (!WEFT_ON_GPU || addressOf(at) % kWordBytes == 0);
  }
  /// Of a row that ends after `count` more elements. Those past its end are zeros.
  WEFT_DEVICE_INLINE static Vector load(const char* from, uint32_t count) {
    if (__builtin_expect(isWhole(from, count), 1)) return loadAligned<Vector>(from);
    Vector vector{};
    WEFT_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      if (i < count) vector.elements[i] = loadAligned<Stored>(from + i * sizeof(Stored));
    }
    return vector;
  }

  Stored elements[kCount];
};

using Word = Vector<uint32_t, kWordBytes / 4>;

/// For a warp. Copies the bytes from `begin` to `end` of a row to the rows `to(0)` to `to(count - 1)`.
template <class Threads, class To>
WEFT_DEVICE_INLINE void copyRow(To to, uint32_t count, const char* from, uint32_t begin, uint32_t end, bool isAligned) {
  constexpr uint32_t kStride = Threads::kLanes * kWordBytes;
  const uint32_t lane = BlockGroup<Threads>::lane();
  if (Threads::kLanes == 1 || __builtin_expect(!isAligned, 0)) {
    WEFT_NO_UNROLL
    for (uint32_t row = 0; row < count; ++row) copy(to(row) + begin, from + begin, end - begin, lane, Threads::kLanes);
    return;
  }
  WEFT_NO_UNROLL
  for (uint32_t at = begin + lane * kWordBytes; at < end; at += kCopyLoads * kStride) {
    Word words[kCopyLoads] = {};
    WEFT_UNROLL
    for (uint32_t k = 0; k < kCopyLoads; ++k) {
      if (k * kStride < end - at) words[k] = loadAligned<Word>(from + at + k * kStride);
    }
    WEFT_NO_UNROLL
    for (uint32_t row = 0; row < count; ++row) {
      char* first = to(row) + at;
      WEFT_UNROLL
      for (uint32_t k = 0; k < kCopyLoads; ++k) {
        if (k * kStride < end - at) storeAligned(first + k * kStride, words[k]);
      }
    }
  }
}

/// A lane loads `kVectors` vectors of `kCount` elements from each of `kTerms` rows at once. With more than one vector,
/// there must be no more rows than that.
template <class Threads, class Format, uint32_t kCount, uint32_t kTerms, uint32_t kVectors>
WEFT_DEVICE_INLINE void sumVectors(char* to, const RowList& list, uint32_t count, uint32_t begin, uint32_t end) {
  using Elements = Vector<typename Format::Stored, kCount>;
  using Loaded =
      std::conditional_t<sizeof(Elements) == sizeof(Word), Word, Elements>;  // Or each would take a register.
  constexpr uint32_t kStride = Threads::kLanes * sizeof(Elements);
  WEFT_NO_UNROLL
  for (uint32_t at = begin + BlockGroup<Threads>::lane() * sizeof(Elements); at < end; at += kVectors * kStride) {
    float sums[kCount] = {};
    bool isLast = false;
    WEFT_NO_UNROLL
    for (uint32_t first = 0; !isLast; first += kTerms) {
      isLast = kVectors > 1 || first + kTerms >= count;
      Loaded terms[kTerms][kVectors] = {};
      WEFT_UNROLL
      for (uint32_t k = 0; k < kTerms; ++k) {
        WEFT_UNROLL
        for (uint32_t v = 0; v < kVectors; ++v) {
          if (first + k >= count || v * kStride >= end - at) continue;
          terms[k][v] = loadAligned<Loaded>(list.rows[first + k] + at + v * kStride);
        }
      }
      WEFT_UNROLL
      for (uint32_t v = 0; v < kVectors; ++v) {
        if (v * kStride >= end - at) break;
        WEFT_UNROLL
        for (uint32_t k = 0; k < kTerms; ++k) {
          if (first + k >= count) break;
          const auto factor = bitCast<float>(list.words[first + k]);
          const auto term = bitCast<Elements>(terms[k][v]);
          WEFT_UNROLL
          for (uint32_t i = 0; i < kCount; ++i) sums[i] += factor * Format::widen(term.elements[i]);
        }
        if (!isLast) break;
        Elements result;
        WEFT_UNROLL
        for (uint32_t i = 0; i < kCount; ++i) {
          result.elements[i] = Format::narrow(sums[i]);
          sums[i] = 0;
        }
        storeAligned(to + at + v * kStride, bitCast<Loaded>(result));
      }
    }
  }
}

/// For a warp. Sums the bytes from `begin` to `end` of the listed rows, in their order. Their words are factors.
template <class Threads, class Format>
WEFT_DEVICE_INLINE void sumRows(char* to, const RowList& list, uint32_t count, uint32_t begin, uint32_t end,
                                bool isAligned) {
  constexpr uint32_t kSize = sizeof(typename Format::Stored);
  if constexpr (Threads::kLanes == 1) {
    constexpr uint32_t kCount = 64;  // A CPU wants long loops.
    const uint32_t rest = end - (end - begin) % (kCount * kSize);
    sumVectors<Threads, Format, kCount, 1, 1>(to, list, count, begin, rest);
    sumVectors<Threads, Format, 1, 1, 1>(to, list, count, rest, end);
  } else if (__builtin_expect(!isAligned, 0)) {
    sumVectors<Threads, Format, 1, kSumLoads, 1>(to, list, count, begin, end);
  } else if (count <= 2) {
    sumVectors<Threads, Format, kWordBytes / kSize, 2, kSumLoads / 2>(to, list, count, begin, end);
  } else if (count <= 4) {
    sumVectors<Threads, Format, kWordBytes / kSize, 4, kSumLoads / 4>(to, list, count, begin, end);
  } else {
    sumVectors<Threads, Format, kWordBytes / kSize, kSumLoads, 1>(to, list, count, begin, end);
  }
}

struct Scale {
  WEFT_DEVICE_INLINE static Scale of(float largest, Quantization quantization) {
    constexpr float kLargestFp8 = 448;
    const float stored = largest * (1 / kLargestFp8);
    if (quantization == Quantization::Fp8) return {stored, kLargestFp8 / largest};
    const float power = powerOfTwoFrom(stored);
    return {power, 1 / power};
  }

  float stored;
  float factor;
};

WEFT_DEVICE_INLINE uint32_t scaleWordsOf(uint32_t hidden, Quantization quantization) {
  return divideUp(hidden, quantization == Quantization::Fp8Exponents ? 4 * kScaleGroup : kScaleGroup);
}

/// For a warp. Writes the elements from `begin` to `end` of a row of `hidden` to each listed row as FP8, and their
/// scales behind those rows. `begin` starts a group.
template <class Threads, class Format>
WEFT_DEVICE_INLINE void quantizeRow(const RowList& list, uint32_t count, const char* from, uint32_t begin, uint32_t end,
                                    uint32_t hidden, Quantization quantization) {
  using Elements = Vector<typename Format::Stored, kVector>;
  constexpr uint32_t kLanesInGroup = smaller(Threads::kLanes, kScaleGroup / kVector);
  constexpr uint32_t kVectors = kScaleGroup / kVector / kLanesInGroup;
  const uint32_t lane = BlockGroup<Threads>::lane();
  WEFT_NO_UNROLL
  for (uint32_t first = begin; first < end; first += Threads::kLanes * kVectors * kVector) {
    const uint32_t own = first + lane * kVectors * kVector;
    Elements given[kVectors] = {};
    float largest = 1e-4F;
    for (uint32_t v = 0, at = own; v < kVectors && at < end; ++v, at += kVector) {
      given[v] = Elements::load(from + at * sizeof(typename Format::Stored), end - at);
      WEFT_UNROLL
      for (const auto element : given[v].elements) largest = larger(largest, __builtin_fabsf(Format::widen(element)));
    }
    WEFT_UNROLL
    for (uint32_t step = 1; step < kLanesInGroup; step *= 2) {
      largest = larger(largest, bitCast<float>(Threads::fromLane(bitCast<uint32_t>(largest), lane ^ step)));
    }

    const Scale scale = Scale::of(largest, quantization);
    for (uint32_t v = 0, at = own; v < kVectors && at < end; ++v, at += kVector) {
      uint64_t bytes = 0;
      WEFT_UNROLL
      for (uint32_t i = 0; i < kVector; ++i) {
        bytes |= uint64_t{Float8E4M3::narrow(Format::widen(given[v].elements[i]) * scale.factor)} << 8 * i;
      }
      for (uint32_t row = 0; row < count; ++row) storeBytes(list.rows[row] + at, end - at, bytes);
    }
    if (lane % kLanesInGroup != 0 || own >= end) continue;
    const uint32_t group = own / kScaleGroup;
    const bool isWord = quantization != Quantization::Fp8Exponents;
    const uint32_t at = roundUp(hidden, 4U) + (isWord ? 4 * group : group);
    const uint32_t bytes = isWord ? 4 : own + kScaleGroup >= hidden ? 4 - group % 4 : 1;
    const uint32_t bits = bitCast<uint32_t>(scale.stored) >> (isWord ? 0U : 23U);
    for (uint32_t row = 0; row < count; ++row) storeBytes(list.rows[row] + at, bytes, bits);
  }
}

}  // namespace weft::detail::experts
