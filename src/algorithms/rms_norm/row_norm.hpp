#pragma once

// What a block does with a row once it has the sum. The squares are added in pairs of neighbours, then pairs of pairs,
// and so on, as if zeros followed the row. That does not depend on the number of threads, so every device and algorithm
// gets the same bits.

#include <cmath>
#include <weft/device/team/call_check.hpp>
#include <weft/device/team/formats.hpp>
#include <weft/rms_norm.hpp>

namespace weft::detail {

inline constexpr uint32_t kNormThreads = 512;
inline constexpr uint32_t kNormLanes = WEFT_ON_GPU ? kWarpLanes : 1;
/// The elements that a thread takes at a time.
inline constexpr uint32_t kNormUnit = 4;

/// The lanes of each aligned run of `kRun` all get what `join` makes of their values.
template <uint32_t kRun, class Join>
WEFT_DEVICE_INLINE float joinInWarp(float value, Join join) {
  WEFT_UNROLL
  for (uint32_t step = 1; step < kRun; step *= 2) {
    value = join(value, valueOfLane(kAllLanes, value, (Block::threads().first % kNormLanes) ^ step));
  }
  return value;
}

/// For a block, all of whose threads get the result. Joins `value(0)` to `value(count - 1)` in pairs. `join` must be
/// commutative, and 0 must change no value.
template <class Value, class Join>
WEFT_DEVICE_INLINE float joinInPairs(uint32_t count, Value value, Join join) {
  constexpr uint32_t kPartials = 256;
  constexpr uint32_t kOfLane = kPartials / kNormLanes;
  constexpr uint32_t kRound = kPartials * kNormLanes;
  WEFT_SHARED float partials[kPartials];
  const Portion threads = Block::threads();
  const uint32_t lane = threads.first % kNormLanes;
  float pending[16];  // By level, the results of earlier rounds that lack their partner.
  static_assert(RmsNorm::kMostHidden / kNormUnit / kPartials < 1U << 16U);

  WEFT_NO_UNROLL
  for (uint32_t round = 0;; ++round) {
    const uint32_t first = round * kRound;
    const uint32_t filled = divideUp(smaller(count - first, kRound), kNormLanes);
    WEFT_NO_UNROLL
    for (uint32_t at = threads.first; at < filled * kNormLanes; at += threads.step) {
      const float partial = joinInWarp<kNormLanes>(first + at < count ? value(first + at) : 0, join);
      if (lane == 0) partials[at / kNormLanes] = partial;
    }
    Block::all(true);
    float own[kOfLane];
    WEFT_UNROLL
    for (uint32_t i = 0; i < kOfLane; ++i) own[i] = lane * kOfLane + i < filled ? partials[lane * kOfLane + i] : 0;
    Block::all(true);
    WEFT_UNROLL
    for (uint32_t left = kOfLane / 2; left > 0; left /= 2) {
      WEFT_UNROLL
      for (uint32_t i = 0; i < left; ++i) own[i] = join(own[2 * i], own[2 * i + 1]);
    }
    float result = joinInWarp<kNormLanes>(own[0], join);

    const bool isLast = count - first <= kRound;
    uint32_t level = 0;
    for (; isLast ? round >> level != 0 : (round >> level & 1U) != 0; ++level) {
      if ((round >> level & 1U) != 0) result = join(pending[level], result);
    }
    if (isLast) return result;
    pending[level] = result;
  }
}

/// A call's arguments, as a kernel has them. The call itself has the input and the output.
struct NormArguments {
  /// What the ranks must agree on, besides the call's signature.
  WEFT_DEVICE_INLINE uint64_t agreed() const {
    return uint64_t{norm.hidden} << 32U | bitCast<uint32_t>(norm.eps + 0.0F);
  }

  RmsNorm norm;
  uint64_t tokens;
};

/// All threads of a block call its methods together. A thread has the same units of a row in every step.
template <class Format>
class RowNorm {
  using Stored = typename Format::Stored;

 public:
  static constexpr uint32_t kUnitWords = kNormUnit * sizeof(Stored) / sizeof(uint2);

  struct Unit {
    uint2 words[kUnitWords];
  };

  WEFT_DEVICE_INLINE RowNorm(const NormArguments& arguments, const KernelCall& call, uint64_t token)
      : norm_(arguments.norm), tokens_(arguments.tokens), token_(token), out_(call.out + offset()) {}

  WEFT_DEVICE_INLINE uint32_t units() const { return divideUp(hidden(), kNormUnit); }
  /// For one thread. Of this token's row in an array. Elements past the row's end are zeros.
  WEFT_DEVICE_INLINE Unit unitIn(const void* rows, uint32_t unit) const {
    return load(static_cast<const char*>(rows) + offset(), unit);
  }

  /// `sum(unit)` gives those elements of the all-reduce.
  template <class Sum>
  WEFT_DEVICE_INLINE void run(Sum sum) const {
    char* residualOut = static_cast<char*>(norm_.residualOut) + offset();
    const auto addResidual = [&](uint32_t unit) {
      const Values residual = norm_.residual != nullptr ? widen(unitIn(norm_.residual, unit)) : Values{};
      Values values = widen(sum(unit));
      WEFT_UNROLL
      for (uint32_t i = 0; i < kNormUnit; ++i) {
        if (norm_.residual != nullptr) values.of[i] += residual.of[i];
      }
      const Unit rounded = narrow(values);
      store(residualOut, unit, rounded);
      const auto [r] = widen(rounded);
      return (r[0] * r[0] + r[1] * r[1]) + (r[2] * r[2] + r[3] * r[3]);
    };
    const float squares = joinInPairs(units(), addResidual, [](float a, float b) { return a + b; });
    const float factor = 1 / sqrtf(squares / static_cast<float>(hidden()) + norm_.eps);

    forEachUnit([&](uint32_t unit) {
      const Values weights = widen(load(static_cast<const char*>(norm_.weight), unit));
      Values values = widen(load(residualOut, unit));
      WEFT_UNROLL
      for (uint32_t i = 0; i < kNormUnit; ++i)
        values.of[i] = values.of[i] * factor * (norm_.weightBias + weights.of[i]);
      store(out_, unit, narrow(values));
    });
    if (norm_.fp8Scales == Fp8Scales::PerGroup) return quantizeGroups();
    if (norm_.fp8Scales != Fp8Scales::None) quantizeRow();
  }

  /// The outputs that the call does not name.
  WEFT_DEVICE_INLINE void poisonOutputs() const {
    poison(static_cast<char*>(norm_.residualOut) + offset(), rowBytes());
    if (norm_.fp8Scales != Fp8Scales::None) poison(quantized(), hidden());
    if (norm_.fp8Scales == Fp8Scales::PerToken) poison(scales() + token_ * sizeof(float), sizeof(float));
    for (uint32_t group = 0; norm_.fp8Scales == Fp8Scales::PerGroup && group < groups(); group += 4) {
      poison(exponentOf(token_, group), 4);
    }
  }

  template <class Visit>
  WEFT_DEVICE_INLINE void forEachUnit(Visit visit) const {
    WEFT_NO_UNROLL
    for (uint32_t unit = Block::threads().first; unit < units(); unit += Block::threads().step) visit(unit);
  }

 private:
  static constexpr float kLargestFp8 = 448;

  struct Values {
    float of[kNormUnit];
  };
  struct Elements {
    Stored of[kNormUnit];
  };

  WEFT_DEVICE_INLINE uint32_t hidden() const { return static_cast<uint32_t>(norm_.hidden); }
  WEFT_DEVICE_INLINE uint32_t groups() const { return divideUp<uint32_t>(hidden(), RmsNorm::kGroup); }
  WEFT_DEVICE_INLINE uint32_t rowBytes() const { return hidden() * sizeof(Stored); }
  WEFT_DEVICE_INLINE uint64_t offset() const { return token_ * rowBytes(); }
  WEFT_DEVICE_INLINE char* quantized() const { return static_cast<char*>(norm_.quantized) + token_ * hidden(); }
  WEFT_DEVICE_INLINE char* scales() const { return static_cast<char*>(norm_.scales); }
  WEFT_DEVICE_INLINE char* exponentOf(uint64_t token, uint32_t group) const {
    return scales() + (group / 4 * roundUp<uint64_t>(tokens_, 4) + token) * 4 + group % 4;
  }

  WEFT_DEVICE_INLINE Unit load(const char* row, uint32_t unit) const {
    Unit loaded{};
    WEFT_UNROLL
    for (uint32_t word = 0; word < kUnitWords; ++word) {
      const uint32_t at = (unit * kUnitWords + word) * sizeof(uint2);
      if (at < rowBytes()) loaded.words[word] = loadBytes<uint2>(row + at, rowBytes() - at);
    }
    return loaded;
  }
  WEFT_DEVICE_INLINE void store(char* row, uint32_t unit, Unit value) const {
    WEFT_UNROLL
    for (uint32_t word = 0; word < kUnitWords; ++word) {
      const uint32_t at = (unit * kUnitWords + word) * sizeof(uint2);
      if (at < rowBytes()) storeBytes(row + at, rowBytes() - at, value.words[word]);
    }
  }
  WEFT_DEVICE_INLINE static Values widen(Unit unit) {
    const auto [e] = bitCast<Elements>(unit);
    return {{Format::widen(e[0]), Format::widen(e[1]), Format::widen(e[2]), Format::widen(e[3])}};
  }
  WEFT_DEVICE_INLINE static Unit narrow(Values values) {
    const auto& v = values.of;
    return bitCast<Unit>(
        Elements{{Format::narrow(v[0]), Format::narrow(v[1]), Format::narrow(v[2]), Format::narrow(v[3])}});
  }

  /// It passes over NaN, so the order does not matter.
  WEFT_DEVICE_INLINE float largestOf(uint32_t unit) const {
    float largest = 0;
    const Values values = widen(load(out_, unit));
    WEFT_UNROLL
    for (const float value : values.of) largest = __builtin_fabsf(value) > largest ? __builtin_fabsf(value) : largest;
    return largest;
  }

  template <class Scale>
  WEFT_DEVICE_INLINE void quantize(uint32_t unit, Scale scale) const {
    const Values values = widen(load(out_, unit));
    uint32_t bytes = 0;
    WEFT_UNROLL
    for (uint32_t i = 0; i < kNormUnit; ++i) bytes |= uint32_t{Float8E4M3::narrow(scale(values.of[i]))} << 8 * i;
    storeBytes(quantized() + unit * kNormUnit, hidden() - unit * kNormUnit, bytes);
  }

  WEFT_DEVICE_INLINE void quantizeRow() const {
    if (norm_.fp8Scales == Fp8Scales::Given) {
      const float inverse = 1 / loadBytes<float>(scales(), sizeof(float));
      return forEachUnit([&](uint32_t unit) { quantize(unit, [&](float value) { return value * inverse; }); });
    }
    const float largest = joinInPairs(
        units(), [&](uint32_t unit) { return largestOf(unit); }, [](float a, float b) { return larger(a, b); });
    const float scale = larger(largest / kLargestFp8, 1 / (512 * kLargestFp8));
    if (Block::isLeader()) storeBytes(scales() + token_ * sizeof(float), sizeof(float), scale);
    forEachUnit([&](uint32_t unit) { quantize(unit, [&](float value) { return value / scale; }); });
  }

  /// On a GPU 32 lanes share a group, and on the CPU the thread has all of it.
  WEFT_DEVICE_INLINE void quantizeGroups() const {
    constexpr uint32_t kGroupUnits = RmsNorm::kGroup / kNormUnit;
    constexpr uint32_t kGroupLanes = smaller(kNormLanes, kGroupUnits);
    constexpr uint32_t kOfLane = kGroupUnits / kGroupLanes;
    const uint64_t lastToken = token_ + 1 < tokens_ ? token_ : roundUp<uint64_t>(tokens_, 4) - 1;
    WEFT_NO_UNROLL
    for (uint32_t first = Block::threads().first * kOfLane; first < roundUp(groups(), 4U) * kGroupUnits;
         first += Block::threads().step * kOfLane) {
      const uint32_t end = smaller(first + kOfLane, units());
      float largest = 0;
      for (uint32_t unit = first; unit < end; ++unit) largest = larger(largest, largestOf(unit));
      largest = joinInWarp<kGroupLanes>(largest, [](float a, float b) { return larger(a, b); });
      const uint32_t exponent = (bitCast<uint32_t>(larger(largest / kLargestFp8, 1e-10F)) + 0x7fffffU) >> 23U;
      const auto scale = bitCast<float>(exponent << 23U);
      for (uint32_t unit = first; unit < end; ++unit) quantize(unit, [&](float value) { return value / scale; });
      // The padding is zeros.
      for (uint64_t token = token_; first % kGroupUnits == 0 && token <= lastToken; ++token) {
        *exponentOf(token, first / kGroupUnits) = static_cast<char>(token == token_ && first < units() ? exponent : 0);
      }
    }
  }

  const RmsNorm& norm_;
  const uint64_t tokens_;
  const uint64_t token_;
  char* const out_;
};

// These calls have no window, so its word in the header carries what they agree on.

WEFT_DEVICE_INLINE void sendNormHeaders(const TeamView& team, const KernelCall& call, Epoch epoch, uint64_t agreed) {
  if (Block::index() != 0) return;
  forEachPeer(team, [&](int peer) {
    team.scratch[peer]->headers[epoch.half()][team.rank].words[CallHeader::kWindow].write(agreed, epoch.flag());
    return true;
  });
  sendHeaders(team, call, nullptr, epoch);
}

WEFT_DEVICE_INLINE bool checkSameNorm(const TeamView& team, const KernelCall& call, Epoch epoch, uint64_t agreed) {
  return checkSameCall(team, epoch, [&](int peer) {
    uint64_t header[CallHeader::kWindow + 1];
    if (!readHeader(team, call, epoch, peer, header)) return false;
    if (header[CallHeader::kWindow] == agreed) return true;
    recordFault(team.watch(peer), FaultCause::DifferentNorms, Awaited::Call, agreed, header[CallHeader::kWindow]);
    return false;
  });
}

/// For each of the rows from `first` to `end` that fall to this block.
template <class Format, class Visit>
WEFT_DEVICE_INLINE void forEachRow(const NormArguments& arguments, const KernelCall& call, uint64_t first, uint64_t end,
                                   Visit visit) {
  WEFT_NO_UNROLL
  for (uint64_t token = first + Block::index(); token < end; token += Block::count()) {
    visit(RowNorm<Format>(arguments, call, token), token - first);
  }
}

}  // namespace weft::detail
