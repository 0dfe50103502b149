#pragma once

// The sums of a combine and the FP8 of a dispatch. No step depends on how threads share the elements, so every device
// gets the same bits.

#include <weft/device/team/formats.hpp>

#include "experts/threads.hpp"

namespace weft::detail::experts {

/// A lane's elements at a time.
inline constexpr uint32_t kVector = 8;
/// The elements that share a scale.
inline constexpr uint32_t kScaleGroup = 128;

template <class Format, uint32_t kCount = kVector>
struct alignas(16) Vector {
  using Stored = typename Format::Stored;

  WEFT_DEVICE_INLINE static bool isWhole(const char* at, uint32_t count) {
    return count >= kCount && (!WEFT_ON_GPU || addressOf(at) % 16 == 0);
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
  WEFT_DEVICE_INLINE void store(char* to, uint32_t count) const {
    if (__builtin_expect(isWhole(to, count), 1)) return storeAligned(to, *this);
    WEFT_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      if (i < count) storeAligned(to + i * sizeof(Stored), elements[i]);
    }
  }

  Stored elements[kCount];
};

template <class Work>
WEFT_DEVICE_INLINE void withFloatFormat(DataType type, Work work) {
  if (type == DataType::BFloat16) return work(BFloat16());
  if (type == DataType::Float16) return work(Float16());
  work(Float32());
}

/// For a warp. Sums the elements from `begin` to `end` of the listed rows, in their order. Their words are factors.
template <class Threads, class Format>
WEFT_DEVICE_INLINE void sumRows(char* to, const RowList& list, uint32_t count, uint32_t begin, uint32_t end) {
  // A GPU wants many rows' loads under way, and a CPU long loops.
  constexpr uint32_t kAtOnce = Threads::kLanes > 1 ? 4 : 1;
  constexpr uint32_t kCount = Threads::kLanes > 1 ? kVector : 64;
  using Elements = Vector<Format, kCount>;
  WEFT_NO_UNROLL
  for (uint32_t at = begin + BlockGroup<Threads>::lane() * kCount; at < end; at += Threads::kLanes * kCount) {
    const uint32_t offset = at * sizeof(typename Format::Stored);
    float sums[kCount] = {};
    WEFT_NO_UNROLL
    for (uint32_t first = 0; first < count; first += kAtOnce) {
      Elements terms[kAtOnce] = {};
      WEFT_UNROLL
      for (uint32_t k = 0; k < kAtOnce; ++k) {
        if (first + k < count) terms[k] = Elements::load(list.rows[first + k] + offset, end - at);
      }
      WEFT_UNROLL
      for (uint32_t k = 0; k < kAtOnce; ++k) {
        if (first + k >= count) break;
        const auto factor = bitCast<float>(list.words[first + k]);
        WEFT_UNROLL
        for (uint32_t i = 0; i < kCount; ++i) sums[i] += factor * Format::widen(terms[k].elements[i]);
      }
    }
    Elements result;
    WEFT_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) result.elements[i] = Format::narrow(sums[i]);
    result.store(to + offset, end - at);
  }
}

struct Scale {
  WEFT_DEVICE_INLINE static Scale of(float largest, Quantization quantization) {
    constexpr float kLargestFp8 = 448;
    const float stored = largest * (1 / kLargestFp8);
    if (quantization == Quantization::Fp8) return {stored, kLargestFp8 / largest};
    const auto power = bitCast<float>((bitCast<uint32_t>(stored) + 0x7fffffU) & 0x7f800000U);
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
  constexpr uint32_t kLanesInGroup = smaller(Threads::kLanes, kScaleGroup / kVector);
  constexpr uint32_t kVectors = kScaleGroup / kVector / kLanesInGroup;
  const uint32_t lane = BlockGroup<Threads>::lane();
  WEFT_NO_UNROLL
  for (uint32_t first = begin; first < end; first += Threads::kLanes * kVectors * kVector) {
    const uint32_t own = first + lane * kVectors * kVector;
    Vector<Format> given[kVectors] = {};
    float largest = 1e-4F;
    for (uint32_t v = 0, at = own; v < kVectors && at < end; ++v, at += kVector) {
      given[v] = Vector<Format>::load(from + at * sizeof(typename Format::Stored), end - at);
      WEFT_UNROLL
      for (const auto element : given[v].elements) largest = larger(largest, __builtin_fabsf(Format::widen(element)));
    }
    WEFT_UNROLL
    for (uint32_t step = 1; step < kLanesInGroup; step *= 2) {
      largest = larger(largest, Threads::fromLane(largest, lane ^ step));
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
