#pragma once

#include <weft/device/team/moves.hpp>

#if WEFT_COMPILES_KERNELS

namespace weft::detail {

template <class Format, class Word>
__device__ __forceinline__ Word multiplyElements(Word word, typename Format::Stored scalar) {
  struct Elements {
    typename Format::Stored at[sizeof word / sizeof scalar];
  };
  auto elements = bitCast<Elements>(word);
  WEFT_UNROLL
  for (auto& each : elements.at) {
    each = Format::narrow(combine<Combine::Multiply>(Format::widen(each), Format::widen(scalar), {}));
  }
  return bitCast<Word>(elements);
}

template <class Format>
__device__ WEFT_NO_INLINE uint2 multiply(uint2 word, typename Format::Stored scalar) {
  return multiplyElements<Format>(word, scalar);
}

/// A warp makes the move, and multiplies each element on the way.
template <class Format>
__device__ WEFT_NO_INLINE void scaleUnit(Move move, typename Format::Stored scalar) {
  constexpr int kDepth = 8;
  constexpr uint32_t kStride = kWarpLanes * sizeof(uint4);
  const uint32_t lane = threadIdx.x % kWarpLanes;
  const uint32_t body = (addressOf(move.to) | addressOf(move.from)) % sizeof(uint4) == 0 ? move.bytes & ~15U : 0;
  for (uint32_t at = lane * sizeof(uint4); at < body; at += kDepth * kStride) {
    uint4 held[kDepth] = {};
    WEFT_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      if (at + d * kStride < body) held[d] = loadVector(move.from + at + d * kStride, true);
    }
    WEFT_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      if (at + d * kStride >= body) break;
      storeVector(move.to + at + d * kStride, multiplyElements<Format>(held[d], scalar), false);
    }
  }
  for (uint32_t at = body + lane * sizeof(uint2); at < move.bytes; at += kWarpLanes * sizeof(uint2)) {
    storeBytes(move.to + at, move.bytes - at,
               multiply<Format>(loadBytes<uint2>(move.from + at, move.bytes - at), scalar));
  }
}

/// The arithmetic of the algorithms, shared among the threads of a block. `CpuMath` describes the
/// members. With `kFixedRanks`, a power of two, it only adds, and its loops over the ranks unroll; the team must round
/// up to that size, which must be the divisor of an average. With 0 it serves every rule and size.
template <class Format, int kFixedRanks>
class GpuMath {
 public:
  static constexpr int kRanks = kFixedRanks;
  static constexpr bool kReduces = true;

  __device__ GpuMath(const TeamView& /*team*/, const KernelCall& call) : rule_(call.rule) {}
  __device__ explicit GpuMath(Rule rule) : rule_(rule) {}

  static __device__ bool scales(const KernelCall& call) { return kRanks == 0 && call.scales; }
  __device__ __forceinline__ uint2 scaled(const KernelCall& call, uint2 word) const {
    return __builtin_expect(scales(call), 0) ? multiply<Format>(word, call.scalar<typename Format::Stored>()) : word;
  }
  template <class MoveOf>
  __device__ __forceinline__ void scale([[maybe_unused]] const KernelCall& call, [[maybe_unused]] uint32_t count,
                                        [[maybe_unused]] MoveOf move) const {
#if WEFT_ON_GPU
    const auto scalar = call.scalar<typename Format::Stored>();
    forEachUnit<0>(count, move, [&](Move unit) { scaleUnit<Format>(unit, scalar); });
#endif
  }

  template <class Word>
  class Partial {
   public:
    __device__ explicit Partial(const GpuMath& math) : rule_(math.rule_) {}

    __device__ __forceinline__ void add(int rank, Word word) {
      if constexpr (kRanks != 0) {
        addFixed(rank, word);
      } else if (kIsFloat && rule_.divisor != 1) {
        addToAverage(rank, word);
      } else if (rank == 0) {
        const auto stored = bitCast<Elements>(word);
        WEFT_UNROLL
        for (int i = 0; i < kCount; ++i) values_[i] = Format::widen(stored.at[i]);
      } else if (rule_.combine == Combine::Add) {
        merge<Combine::Add>(word);
      } else if (rule_.combine == Combine::Multiply) {
        merge<Combine::Multiply>(word);
      } else if (kIsFloat || rule_.combine == Combine::Pick) {
        merge<Combine::Pick>(word);
      } else if constexpr (!kIsFloat) {
        merge<Combine::Bitwise>(word);
      }
    }

    __device__ __forceinline__ Word result() {
      if (rule_.divisor != 1) divideAll();
      Elements stored;
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) stored.at[i] = Format::narrow(values_[i]);
      return bitCast<Word>(stored);
    }

   private:
    using Wide = typename Format::Wide;
    static constexpr int kCount = sizeof(Word) / sizeof(typename Format::Stored);
    static constexpr bool kIsFloat = std::is_floating_point_v<Wide>;
    /// A `float` holds any `BFloat16` exactly even when it is scaled down. So one sum of scaled terms gives the same
    /// average as the two that wider types need, with fewer registers.
    static constexpr bool kScalesTerms = std::is_same_v<Format, BFloat16>;
    static constexpr bool kKeepsScaledSum = Format::kHasFullRange && !kScalesTerms;

    struct Elements {
      typename Format::Stored at[kCount];
    };

    template <Combine kHow>
    __device__ __forceinline__ void merge(Word word) {
      const auto stored = bitCast<Elements>(word);
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) values_[i] = combine<kHow>(values_[i], Format::widen(stored.at[i]), rule_);
    }

    __device__ __forceinline__ void addFixed(int rank, Word word) {
      const auto stored = bitCast<Elements>(word);
      WEFT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const float value = Format::widen(stored.at[i]);
        if constexpr (kScalesTerms) {
          const float factor = rule_.divisor == 1 ? 1.0F : 1.0F / kRanks;
          values_[i] = rank == 0 ? value * factor : __fmaf_rn(value, factor, values_[i]);
        } else {
          values_[i] = rank == 0 ? value : values_[i] + value;
        }
        if constexpr (kKeepsScaledSum) {
          scaled_[i] = rank == 0 ? value * kOverflowScale : scaled_[i] + value * kOverflowScale;
        }
      }
    }

    __device__ __forceinline__ void addToAverage(int rank, Word word) {
      if constexpr (kIsFloat) {
        if (rank == 0) {
          WEFT_UNROLL
          for (int i = 0; i < kCount; ++i) values_[i] = scaled_[i] = -Wide{0};
        }
        const auto stored = bitCast<Elements>(word);
        const Wide weight = rule_.weightOf<Wide>(rank) * (kScalesTerms ? kOverflowScale : 1);
        WEFT_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const Wide value = Format::widen(stored.at[i]);
          values_[i] += value * weight;
          if constexpr (kKeepsScaledSum) scaled_[i] += value * (weight * kOverflowScale);
        }
      }
    }

    __device__ __forceinline__ void divideAll() {
      if constexpr (kRanks == 0 || !kScalesTerms) {
        WEFT_UNROLL
        for (int i = 0; i < kCount; ++i) {
          if constexpr (kScalesTerms) {
            values_[i] = limitAverage<Format>(values_[i], quotient(values_[i], true));
          } else if constexpr (kKeepsScaledSum) {
            const bool overflows = !isFinite(values_[i]);
            const Wide sum = overflows ? scaled_[i] : values_[i];
            values_[i] = limitAverage<Format>(sum, quotient(sum, overflows));
          } else if constexpr (kIsFloat) {
            values_[i] = quotient(values_[i], false);
          } else {
            values_[i] = divideOutOfLine(values_[i], rule_);
          }
        }
      }
    }

    __device__ __forceinline__ Wide quotient(Wide sum, bool isScaled) const {
      const uint32_t divisor = kRanks != 0 ? kRanks : rule_.divisor;
      if ((divisor & (divisor - 1)) != 0) {
        return divideOutOfLine(sum, static_cast<Wide>(divisor) * (isScaled ? kOverflowScale : 1));
      }
      const float reciprocal = 1 / static_cast<float>(divisor);  // Of a power of two, so it is exact.
      return sum * (isScaled ? reciprocal * (1 / kOverflowScale) : reciprocal);
    }

    Rule rule_;
    Wide values_[kCount];
    Wide scaled_[kCount];  ///< The sum of the terms times `kOverflowScale`.
  };

  template <class Source>
  __device__ __forceinline__ void reduceInputs(int ranks, Source source, char* stage, char* out, uint32_t bytes) const {
    reduceSpan<kInFlight>(ranks, source, 2, [&](int which) { return which == 0 ? out : stage; }, bytes, kEveryone);
  }

  template <class Source, class Target>
  __device__ __forceinline__ void reduceStaged(int ranks, Source source, int self, int targets, Target target,
                                               uint32_t bytes) const {
    reduceSpan<kInFlight>(ranks, source, targets, target, bytes, self);
  }

  template <class Source>
  __device__ __forceinline__ void reduceInto(int ranks, Source source, int self, char* out, uint32_t bytes) const {
    reduceSpan<kInFlight, 1>(ranks, source, 1, [&](int) { return out; }, bytes, self);
  }

  /// Of two, where `move.from` may be far away.
  __device__ __forceinline__ void reducePair(Move move, const char* addend) const {
    constexpr int kDepth = kInFlight / 2;
    const uint32_t body = vectorBytes(addressOf(move.to) | addressOf(move.from) | addressOf(addend), move.bytes);
    const uint32_t stride = blockDim.x * sizeof(uint4);
    for (uint32_t at = threadIdx.x * sizeof(uint4); at < body;) {
      uint4 held[kDepth][2] = {};
      WEFT_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        if (at + d * stride >= body) break;
        held[d][0] = loadVector(addend + at + d * stride, true);
        held[d][1] = loadVector(move.from + at + d * stride, false);
      }
      // Shifted down, as in `reduceOne`.
      WEFT_NO_UNROLL
      for (int left = kDepth; left > 0 && at < body; --left, at += stride) {
        Partial<uint4> partial(*this);
        partial.add(0, held[0][0]);
        partial.add(1, held[0][1]);
        storeVector(move.to + at, partial.result(), false);
        WEFT_UNROLL
        for (int d = 1; d < kDepth; ++d) {
          held[d - 1][0] = held[d][0];
          held[d - 1][1] = held[d][1];
        }
      }
    }
    reduceRagged(
        2, [&](int i) { return i == 0 ? addend : move.from; }, 1, [&](int) { return move.to; }, body, move.bytes);
  }

 private:
  /// Each thread starts this many 16-byte loads before it uses one, to hide their latency.
  static constexpr int kInFlight = 16;
  static constexpr int kEveryone = -1;

  /// A fixed team has more than half of `kRanks`, which spares most of the checks.
  static __device__ __forceinline__ bool isRank(int rank, int ranks) { return rank <= kRanks / 2 || rank < ranks; }

  /// How many of `bytes` can be moved as vectors.
  static __device__ __forceinline__ uint32_t vectorBytes(uintptr_t addresses, uint32_t bytes) {
    return addresses % sizeof(uint4) == 0 ? bytes - bytes % sizeof(uint4) : 0;
  }

  template <class Wide>
  static __device__ WEFT_NO_INLINE Wide divideOutOfLine(Wide value, Rule rule) {
    return divide(value, rule);
  }

  template <class Float>
  static __device__ WEFT_NO_INLINE Float divideOutOfLine(Float value, Float divisor) {
    return value / divisor;
  }

  /// The source `passing`, which may be `kEveryone`, and the first target are the caller's buffers.
  template <int kLoads, int kLeastTargets = 2, class Source, class Target>
  __device__ __forceinline__ void reduceSpan(int ranks, Source source, int targets, Target target, uint32_t bytes,
                                             int passing) const {
    constexpr int kDepth = kRanks != 0 ? kLoads / kBatch<kRanks> : 1;
    uintptr_t addresses = 0;
    WEFT_UNROLL
    for (int i = 0; i < (kRanks != 0 ? kRanks : larger(ranks, targets)); ++i) {
      if (i < ranks) addresses |= addressOf(source(i));
      if (i < targets) addresses |= addressOf(target(i));
    }
    const uint32_t body = vectorBytes(addresses, bytes);

    const uint32_t stride = blockDim.x * sizeof(uint4);
    for (uint32_t at = threadIdx.x * sizeof(uint4); at < body; at += kDepth * stride) {
      if constexpr (kRanks != 0) {
        reduceFixed<kDepth, kLeastTargets>(ranks, source, targets, target, at, stride, body, passing);
      } else {
        const uint4 result = reduceOne(ranks, source, at);
        for (int i = 0; i < targets; ++i) storeVector(target(i) + at, result, i == 0);
      }
    }
    reduceRagged(ranks, source, targets, target, body, bytes);
  }

  template <class Source, class Target>
  __device__ __forceinline__ void reduceRagged(int ranks, Source source, int targets, Target target, uint32_t body,
                                               uint32_t bytes) const {
    WEFT_NO_UNROLL
    for (uint32_t at = body + threadIdx.x * sizeof(uint2); at < bytes; at += blockDim.x * sizeof(uint2)) {
      Partial<uint2> partial(*this);
      WEFT_NO_UNROLL
      for (int i = 0; i < ranks; ++i) partial.add(i, loadBytes<uint2>(source(i) + at, bytes - at));
      const uint2 result = partial.result();
      WEFT_NO_UNROLL
      for (int i = 0; i < targets; ++i) storeBytes(target(i) + at, bytes - at, result);
    }
  }

  template <int kDepth, int kLeastTargets, class Source, class Target>
  __device__ __forceinline__ void reduceFixed(int ranks, Source source, int targets, Target target, uint32_t at,
                                              uint32_t stride, uint32_t end, int passing) const {
    uint4 held[kDepth][kBatch<kRanks>] = {};  // As in `moveUnit`.
    WEFT_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      WEFT_UNROLL
      for (int rank = 0; rank < kRanks; ++rank) {
        if (isRank(rank, ranks) && at + d * stride < end)
          held[d][rank] = loadVector(source(rank) + at + d * stride, rank == passing || passing == kEveryone);
      }
    }
    WEFT_UNROLL
    for (int d = 0; d < kDepth; ++d) {
      if (at + d * stride >= end) break;
      const uint4 result = sumOf(ranks, held[d]);
      WEFT_UNROLL
      for (int i = 0; i < kRanks; ++i) {
        if (i < kLeastTargets || (kLeastTargets > 1 && i < targets)) {
          storeVector(target(i) + at + d * stride, result, i == 0);
        }
      }
    }
  }

  __device__ __forceinline__ uint4 sumOf(int ranks, const uint4 (&parts)[kBatch<kRanks>]) const {
    if constexpr (kRanks == 2 && kAddsPairs<Format>) {
      if (__builtin_expect(rule_.divisor == 1, 1)) {
        const auto& [a, b] = parts;
        return {Format::addPairs(a.x, b.x), Format::addPairs(a.y, b.y), Format::addPairs(a.z, b.z),
                Format::addPairs(a.w, b.w)};
      }
    }
    Partial<uint4> partial(*this);
    WEFT_UNROLL
    for (int rank = 0; rank < kRanks; ++rank) {
      if (isRank(rank, ranks)) partial.add(rank, parts[rank]);
    }
    return partial.result();
  }

  template <class Source>
  __device__ __forceinline__ uint4 reduceOne(int ranks, Source source, uint32_t at) const {
    Partial<uint4> partial(*this);
    for (int first = 0; first < ranks; first += kBatch<kRanks>) {
      uint4 held[kBatch<kRanks>] = {};
      WEFT_UNROLL
      for (int k = 0; k < kBatch<kRanks>; ++k) {
        if (first + k < ranks) held[k] = loadVector(source(first + k) + at, false);
      }
      // Shifting the loads down keeps them in registers with one copy of the arithmetic, and the build short.
      WEFT_NO_UNROLL
      for (int rank = first; rank < smaller(ranks, first + kBatch<kRanks>); ++rank) {
        partial.add(rank, held[0]);
        WEFT_UNROLL
        for (int k = 1; k < kBatch<kRanks>; ++k) held[k - 1] = held[k];
      }
    }
    return partial.result();
  }

  Rule rule_;
};

}  // namespace weft::detail

#endif
