#pragma once

// Makes FP8 of a row's norm. Each thread reads what it has written itself.

#include "algorithms/rms_norm/row.hpp"

namespace weft::detail {

/// The threads of a row call `run` together.
template <class Format, class Row>
class RowFp8 {
 public:
  WEFT_DEVICE_INLINE RowFp8(const Row& row, const char* norm)
      : arguments_(row.arguments), row_(row), norm_(norm), token_(row.offset / row.arguments.rowBytes) {}

  WEFT_DEVICE_INLINE void run() const {
    const Fp8Scales kind = arguments_.norm.fp8Scales;
    float scale = 0;
    if (kind == Fp8Scales::Given) scale = loadBytes<float>(scales(), sizeof(float));
    if (kind == Fp8Scales::PerToken) scale = findScaleOfToken();
    WEFT_NO_UNROLL
    for (uint32_t segment = 0; segment <= row_.lastSegment(); ++segment) {
      const typename Row::Part part = row_.partOf(segment);
      part.load(norm_).consume([&](uint32_t i, const uint4* from) {
        const uint32_t place = part.offset / sizeof(uint4) + i * kRowLanes;
        if (kind == Fp8Scales::PerGroup && i % kGroupOfLane == 0) scale = findScaleOfGroup(from, place, part.has(i));
        if (part.has(i)) quantize(*from, place, scale);
      });
    }
  }

 private:
  using Values = VectorValues<Format>;
  static constexpr float kLargestFp8 = 448;
  // On a GPU neighbouring lanes share a group, and on the CPU the thread has all of it.
  static constexpr uint32_t kGroupVectors = RmsNorm::kGroup / Values::kCount;
  static constexpr uint32_t kGroupLanes = smaller(kRowLanes, kGroupVectors);
  static constexpr uint32_t kGroupOfLane = kGroupVectors / kGroupLanes;

  struct Larger {
    WEFT_DEVICE_INLINE float operator()(float a, float b) const { return larger(a, b); }
  };

  WEFT_DEVICE_INLINE uint32_t hidden() const { return static_cast<uint32_t>(arguments_.norm.hidden); }
  WEFT_DEVICE_INLINE char* scales() const { return static_cast<char*>(arguments_.norm.scales); }

  /// It passes over NaN, so the order does not matter.
  static WEFT_DEVICE_INLINE float largestOf(uint4 vector) {
    const Values values(vector);
    float largest = 0;
    WEFT_UNROLL
    for (const float value : values.at) largest = __builtin_fabsf(value) > largest ? __builtin_fabsf(value) : largest;
    return largest;
  }

  WEFT_DEVICE_INLINE float findScaleOfToken() const {
    float largest = 0;
    WEFT_NO_UNROLL
    for (uint32_t segment = 0; segment <= row_.lastSegment(); ++segment) {
      row_.partOf(segment).load(norm_).consume(
          [&](uint32_t, const uint4* from) { largest = larger(largest, largestOf(*from)); });
    }
    const float scale =
        larger(row_.threads().joinWarps(joinInWarp<kRowLanes>(largest, Larger()), Larger()) / kLargestFp8,
               1 / (512 * kLargestFp8));
    if (row_.partOf(0).left == arguments_.rowBytes) storeBytes(scales() + token_ * sizeof scale, sizeof scale, scale);
    return scale;
  }

  WEFT_DEVICE_INLINE float findScaleOfGroup(const uint4* from, uint32_t place, bool exists) const {
    float largest = 0;
    WEFT_UNROLL
    for (uint32_t i = 0; i < kGroupOfLane; ++i) largest = larger(largest, largestOf(from[i]));
    const float scale = powerOfTwoFrom(larger(joinInWarp<kGroupLanes>(largest, Larger()) / kLargestFp8, 1e-10F));
    if (exists && place % kGroupVectors == 0) storeExponent(place / kGroupVectors, bitCast<uint32_t>(scale) >> 23U);
    return scale;
  }

  /// The last group and the last token also write the padding that follows them, which is zeros.
  WEFT_DEVICE_INLINE void storeExponent(uint32_t group, uint32_t exponent) const {
    const uint64_t stride = roundUp<uint64_t>(arguments_.tokens, 4);
    const uint32_t groups = (group + 1) * RmsNorm::kGroup < hidden() ? 1 : 4 - group % 4;
    const auto tokens = static_cast<uint32_t>(token_ + 1 < arguments_.tokens ? 1 : stride - token_);
    char* own = scales() + (group / 4 * stride + token_) * 4 + group % 4;
    WEFT_NO_UNROLL
    for (uint32_t at = 0; at < 4 * tokens; ++at) {
      if (at % 4 < groups) own[at] = static_cast<char>(at == 0 ? exponent : 0);
    }
  }

  WEFT_DEVICE_INLINE void quantize(uint4 vector, uint32_t place, float scale) const {
    using Bytes = std::conditional_t<Values::kCount == 4, uint32_t, uint64_t>;
    Values values(vector);
    if (arguments_.norm.fp8Scales == Fp8Scales::PerToken) {
      WEFT_UNROLL
      for (float& value : values.at) value /= scale;
    } else {
      // A group's scale is a power of two, so this gives the same bits as dividing.
      const float inverse = 1 / scale;
      WEFT_UNROLL
      for (float& value : values.at) value *= inverse;
    }
    Bytes bytes = 0;
    WEFT_UNROLL
    for (uint32_t i = 0; i < Values::kCount; ++i) bytes |= Bytes{Float8E4M3::narrow(values.at[i])} << 8 * i;
    const uint32_t at = place * Values::kCount;
    storeBytes(static_cast<char*>(arguments_.norm.quantized) + token_ * hidden() + at, hidden() - at, bytes);
  }

  const NormArguments& arguments_;
  const Row row_;
  const char* const norm_;
  const uint64_t token_;
};

/// Out of line, so that calls without FP8 pay nothing for it.
template <class Format, class Row>
WEFT_DEVICE_OUTLINE void quantizeRow(Row row, const char* norm) {
  RowFp8<Format, Row>(row, norm).run();
}

}  // namespace weft::detail
