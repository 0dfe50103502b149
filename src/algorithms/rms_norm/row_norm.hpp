#pragma once

// What follows the sum of a row. The squares are added in pairs of neighbours, then pairs of pairs, and so on, as if
// zeros followed the row. That does not depend on the number of threads, so every device and algorithm gets the same
// bits.

#include <cmath>

#include "algorithms/rms_norm/row_fp8.hpp"

namespace weft::detail {

struct AddFloats {
  WEFT_DEVICE_INLINE float operator()(float a, float b) const { return a + b; }
};

/// It overwrites the values.
template <uint32_t kCount>
WEFT_DEVICE_INLINE float addInPairs(float (&values)[kCount]) {
  WEFT_UNROLL
  for (uint32_t left = kCount / 2; left > 0; left /= 2) {
    WEFT_UNROLL
    for (uint32_t i = 0; i < left; ++i) values[i] = values[2 * i] + values[2 * i + 1];
  }
  return values[0];
}

/// Adds each of the values over the lanes, and then those sums. While there are several, two lanes swap half of theirs,
/// so lane `i` ends up with the sum of value `i` modulo `kCount`. That takes far fewer shuffles than one sum at a time.
template <uint32_t kCount>
WEFT_DEVICE_INLINE float addInWarp(float (&values)[kCount]) {
  if constexpr (kRowLanes == 1 || kCount == 1) {
    return joinInWarp<kRowLanes>(addInPairs(values), AddFloats());
  } else {
    WEFT_UNROLL
    for (uint32_t step = 1; step < kCount; step *= 2) {
      const bool isUpper = (rowLane() & step) != 0;
      WEFT_UNROLL
      for (uint32_t i = 0; 2 * i < kCount; ++i) {
        if (2 * i * step >= kCount) continue;
        const float kept = isUpper ? values[2 * i + 1] : values[2 * i];
        values[i] = kept + valueOfLane(kAllLanes, isUpper ? values[2 * i] : values[2 * i + 1], rowLane() ^ step);
      }
    }
    return joinInWarp<kCount>(joinInWarp<kRowLanes, kCount>(values[0], AddFloats()), AddFloats());
  }
}

/// Of what the warp holds.
template <class Format, uint32_t kHeld>
WEFT_DEVICE_INLINE float sumOfSquares(const HeldVectors<kHeld>& held) {
  float sums[kHeld];
  WEFT_UNROLL
  for (uint32_t i = 0; i < kHeld; ++i) {
    VectorValues<Format> values(held.at[i]);
    WEFT_UNROLL
    for (float& value : values.at) value *= value;
    sums[i] = addInPairs(values.at);
  }
  return addInWarp(sums);
}

/// Adds the sums of a row's segments in pairs.
class SegmentSums {
 public:
  /// For the last segment it gives the sum of all.
  WEFT_DEVICE_INLINE float add(uint32_t segment, bool isLast, float sum) {
    uint32_t level = 0;
    WEFT_NO_UNROLL
    for (; isLast ? segment >> level != 0 : (segment >> level & 1U) != 0; ++level) {
      if ((segment >> level & 1U) != 0) sum = pending_[level] + sum;
    }
    return pending_[level] = sum;
  }

 private:
  static constexpr uint32_t kLevels = 18;
  static_assert(RmsNorm::kMostHidden / RmsNorm::kGroup < 1U << kLevels, "a segment has at least a group");

  float pending_[kLevels];  ///< By level, the sums that lack their partner.
};

template <class Format, uint32_t kHeld>
WEFT_DEVICE_INLINE void scaleHeld(HeldVectors<kHeld>& held, float factor, const HeldVectors<kHeld>& weights,
                                  float bias) {
  WEFT_UNROLL
  for (uint32_t i = 0; i < kHeld; ++i) {
    VectorValues<Format> values(held.at[i]);
    const VectorValues<Format> weight(weights.at[i]);
    WEFT_UNROLL
    for (uint32_t k = 0; k < values.kCount; ++k) values.at[k] = values.at[k] * factor * (bias + weight.at[k]);
    held.at[i] = values.rounded();
  }
}

/// The threads of a row call it together. `sumOf(part)` gives what this one holds of the all-reduce.
template <class Format, class Row, class SumOf>
WEFT_DEVICE_INLINE void normalizeRow(const Row& row, const KernelCall& call, SumOf sumOf) {
  const RmsNorm& norm = row.arguments.norm;
  char* residualOut = static_cast<char*>(norm.residualOut) + row.offset;

  typename Row::Held values;
  typename Row::Held weights;
  SegmentSums earlier;
  float squares = 0;
  uint32_t segment = 0;
  WEFT_NO_UNROLL
  for (;; ++segment) {
    const typename Row::Part part = row.partOf(segment);
    typename Row::Held residual{};
    if (norm.residual != nullptr) residual = part.load(static_cast<const char*>(norm.residual) + row.offset);
    if (Row::kLoadsEarly) weights = part.template load<Reuse::ByBlock>(norm.weight);
    values = sumOf(part);
    if (norm.residual != nullptr) addHeld<Format>(values, residual);
    if (!Row::kLoadsEarly) weights = part.template load<Reuse::ByBlock>(norm.weight);
    part.store(residualOut, values);
    squares = row.threads().joinWarps(sumOfSquares<Format>(values), AddFloats());
    if (__builtin_expect(row.lastSegment() > 0, 0))
      squares = earlier.add(segment, segment == row.lastSegment(), squares);
    if (segment == row.lastSegment()) break;
  }

  const float factor = 1 / sqrtf(squares / static_cast<float>(static_cast<uint32_t>(norm.hidden)) + norm.eps);
  WEFT_NO_UNROLL
  for (;;) {
    scaleHeld<Format>(values, factor, weights, norm.weightBias);
    row.partOf(segment).store(call.out + row.offset, values);
    if (segment-- == 0) break;
    values = row.partOf(segment).load(residualOut);
    weights = row.partOf(segment).template load<Reuse::ByBlock>(norm.weight);
  }
  if (__builtin_expect(norm.fp8Scales != Fp8Scales::None, 0)) quantizeRow<Format>(row, call.out + row.offset);
}

}  // namespace weft::detail
