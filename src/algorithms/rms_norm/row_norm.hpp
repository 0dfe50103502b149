#pragma once

// What follows the sum of a row. The squares are added in pairs of neighbours, then pairs of pairs, and so on, as if
// zeros followed the row. That does not depend on the number of threads, so every device and algorithm gets the same
// bits.

#include <cmath>

#include "algorithms/rms_norm/row_fp8.hpp"

namespace weft::detail {

/// Adds neighbours, then pairs of those, and so on. It overwrites the values.
template <uint32_t kCount>
WEFT_DEVICE_INLINE float addInPairs(float (&values)[kCount]) {
  WEFT_UNROLL
  for (uint32_t left = kCount / 2; left > 0; left /= 2) {
    WEFT_UNROLL
    for (uint32_t i = 0; i < left; ++i) values[i] = values[2 * i] + values[2 * i + 1];
  }
  return values[0];
}

/// All threads of a block call `run` together, each for its own row.
template <class Format, class Layout, bool kIsWhole>
class RowNorm {
 public:
  using Access = RowAccess<Layout, kIsWhole>;
  using Held = typename Access::Held;

  WEFT_DEVICE_INLINE RowNorm(const NormArguments& arguments, uint64_t token, bool exists)
      : access{RowThreads<Layout>(arguments.rowShift), exists ? arguments.rowBytes : 0, arguments.isWhole},
        token(token),
        arguments_(arguments) {}

  WEFT_DEVICE_INLINE uint32_t lastSegment() const { return access.threads.lastSegment(arguments_.rowBytes); }
  WEFT_DEVICE_INLINE uint64_t offset() const { return token * arguments_.rowBytes; }

  /// `sumOf(segment)` gives what this thread holds of the all-reduce.
  template <class SumOf>
  WEFT_DEVICE_INLINE void run(const KernelCall& call, SumOf sumOf) const {
    const RmsNorm& norm = arguments_.norm;
    const char* weight = static_cast<const char*>(norm.weight);
    char* residualOut = static_cast<char*>(norm.residualOut) + offset();
    char* out = call.out + offset();

    Held values;
    Held weights;
    float squares = 0;
    float pending[kMostLevels];
    WEFT_NO_UNROLL
    for (uint32_t segment = 0; segment <= lastSegment(); ++segment) {
      values = sumOf(segment);
      const auto* residual = static_cast<const char*>(norm.residual);
      if (residual != nullptr) addHeld<Format>(values, access.load(residual + offset(), segment));
      access.store(residualOut, segment, values);
      weights = access.template load<Reuse::ByBlock>(weight, segment);
      squares = sumOfSquares(values);
      if (__builtin_expect(lastSegment() > 0, 0)) squares = addSegment(pending, segment, squares);
    }

    const float factor = 1 / sqrtf(squares / static_cast<float>(static_cast<uint32_t>(norm.hidden)) + norm.eps);
    WEFT_NO_UNROLL
    for (uint32_t segment = lastSegment();;) {
      normalize(values, weights, factor);
      access.store(out, segment, values);
      if (segment-- == 0) break;
      values = access.load(residualOut, segment);
      weights = access.template load<Reuse::ByBlock>(weight, segment);
    }
    if (norm.fp8Scales != Fp8Scales::None) quantizeRow<Format>(arguments_, access, out, token);
  }

  const Access access;
  const uint64_t token;

 private:
  using Values = VectorValues<Format>;
  static constexpr uint32_t kHeld = Access::kHeld;
  static constexpr uint32_t kMostLevels = 18;
  static_assert(RmsNorm::kMostHidden / (Values::kCount * kHeld * kRowLanes) < 1U << kMostLevels);

  struct Plus {
    WEFT_DEVICE_INLINE float operator()(float a, float b) const { return a + b; }
  };

  WEFT_DEVICE_INLINE float sumOfSquares(const Held& held) const {
    float sums[kHeld];
    WEFT_UNROLL
    for (uint32_t i = 0; i < kHeld; ++i) {
      Values values(held.at[i]);
      WEFT_UNROLL
      for (float& value : values.at) value *= value;
      sums[i] = joinInWarp(addInPairs(values.at), kRowLanes, Plus());
    }
    return access.threads.joinWarps(addInPairs(sums), Plus());
  }

  /// `pending` has, by level, the sums of earlier segments that lack their partner. The last segment takes them all.
  WEFT_DEVICE_INLINE float addSegment(float* pending, uint32_t segment, float sum) const {
    const bool isLast = segment == lastSegment();
    uint32_t level = 0;
    WEFT_NO_UNROLL
    for (; isLast ? segment >> level != 0 : (segment >> level & 1U) != 0; ++level) {
      if ((segment >> level & 1U) != 0) sum = pending[level] + sum;
    }
    return pending[level] = sum;
  }

  WEFT_DEVICE_INLINE void normalize(Held& held, const Held& weights, float factor) const {
    WEFT_UNROLL
    for (uint32_t i = 0; i < kHeld; ++i) {
      Values values(held.at[i]);
      const Values weight(weights.at[i]);
      WEFT_UNROLL
      for (uint32_t k = 0; k < Values::kCount; ++k) {
        values.at[k] = values.at[k] * factor * (arguments_.norm.weightBias + weight.at[k]);
      }
      held.at[i] = values.rounded();
    }
  }

  const NormArguments& arguments_;
};

/// For the whole block, whose rows are `step` apart from `first` to `end`. Calls `visit` with this thread's in turn.
template <class Row, class Visit>
WEFT_DEVICE_INLINE void forEachRow(const NormArguments& arguments, uint64_t first, uint32_t step, uint64_t end,
                                   Visit visit) {
  const decltype(Row::Access::threads) threads(arguments.rowShift);
  WEFT_NO_UNROLL
  for (; first < end; first += threads.rowsAtOnce() * step) {
    const uint64_t token = first + uint64_t{threads.row()} * step;
    const bool exists = threads.row() < threads.rowsAtOnce() && token < end;
    visit(Row(arguments, exists ? token : first, exists));
  }
}

/// The same where the blocks take the call's rows in turn.
template <class Row, class Visit>
WEFT_DEVICE_INLINE void forEachRow(const NormArguments& arguments, Visit visit) {
  forEachRow<Row>(arguments, Block::index(), Block::count(), arguments.tokens, visit);
}

}  // namespace weft::detail
