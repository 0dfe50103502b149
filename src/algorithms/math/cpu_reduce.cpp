// One loop, compiled once for each set of vector instructions. The sets are function attributes, not compiler flags,
// so that the linker cannot hand a wide copy of some inline function to a processor that lacks the instructions.

#include <array>
#include <span>
#include <weft/device/team/cpu_math.hpp>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace weft::detail {

namespace {

/// Few enough elements that their partial results stay in registers.
constexpr size_t kStrip = 64;

template <class Of>
struct Conversions {
  using Format = Of;
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;

  [[gnu::always_inline]] static void widen(const char* from, Wide* to) {
    for (size_t i = 0; i < kStrip; ++i) {
      Stored bits;
      std::memcpy(&bits, from + i * sizeof bits, sizeof bits);
      to[i] = Format::widen(bits);
    }
  }
  [[gnu::always_inline]] static void narrow(const Wide* from, Stored* to) {
    for (size_t i = 0; i < kStrip; ++i) to[i] = Format::narrow(from[i]);
  }
};

/// Of floats, each times its weight and `scale`.
template <class Convert, class Wide = typename Convert::Wide>
[[gnu::always_inline]] inline std::array<Wide, kStrip> weightedSum(std::span<const char* const> sources, size_t offset,
                                                                   Rule rule, float scale) {
  std::array<Wide, kStrip> sum;
  sum.fill(-Wide{0});
  for (size_t index = 0; index < sources.size(); ++index) {
    std::array<Wide, kStrip> next;
    Convert::widen(sources[index] + offset, next.data());
    const Wide weight = rule.weightOf<Wide>(static_cast<int>(index)) * scale;
    for (size_t i = 0; i < kStrip; ++i) sum[i] += next[i] * weight;
  }
  return sum;
}

template <class Convert>
[[gnu::always_inline]] inline void averageStrip(std::span<const char* const> sources, size_t offset, Rule rule,
                                                typename Convert::Stored* result) {
  auto average = weightedSum<Convert>(sources, offset, rule, 1);
  for (auto& value : average) value = divide(value, rule);
  if constexpr (Convert::Format::kHasFullRange) {
    unsigned notFinite = 0;
    for (const auto value : average) notFinite += isFinite(value) ? 0 : 1;
    if (notFinite > 0) {
      const auto scaled = weightedSum<Convert>(sources, offset, rule, kOverflowScale);
      const auto divisor = static_cast<typename Convert::Wide>(rule.divisor) * kOverflowScale;
      for (size_t i = 0; i < kStrip; ++i) {
        if (isFinite(average[i])) continue;
        average[i] = limitAverage<typename Convert::Format>(scaled[i], scaled[i] / divisor);
      }
    }
  }
  Convert::narrow(average.data(), result);
}

template <class Convert, Combine kHow>
[[gnu::always_inline]] inline void reduceStrip(std::span<const char* const> sources, size_t offset, Rule rule,
                                               typename Convert::Stored* result) {
  constexpr bool kIsFloat = std::is_floating_point_v<typename Convert::Wide>;
  if constexpr (kHow == Combine::Add && kIsFloat) {
    if (rule.divisor != 1) return averageStrip<Convert>(sources, offset, rule, result);
  }
  std::array<typename Convert::Wide, kStrip> partial;
  Convert::widen(sources.front() + offset, partial.data());
  for (const char* source : sources.subspan(1)) {
    std::array<typename Convert::Wide, kStrip> next;
    Convert::widen(source + offset, next.data());
    for (size_t i = 0; i < kStrip; ++i) partial[i] = combine<kHow>(partial[i], next[i], rule);
  }
  if (kHow == Combine::Add && !kIsFloat && rule.divisor != 1) {
    for (auto& value : partial) value = divide(value, rule);
  }
  Convert::narrow(partial.data(), result);
}

template <class Convert, Combine kHow>
[[gnu::always_inline]] inline void reduce(std::span<const char* const> sources, std::span<char* const> targets,
                                          size_t bytes, Rule rule) {
  using Strip = std::array<typename Convert::Stored, kStrip>;
  constexpr size_t kMaxSources = 16;
  size_t at = 0;
  for (; at + sizeof(Strip) <= bytes; at += sizeof(Strip)) {
    for (const char* source : sources) {
      // The hardware's prefetcher stops at each page.
      for (size_t line = 0; line < sizeof(Strip); line += 64)
        __builtin_prefetch(source + std::min(at + line + 2048, bytes));
    }
    Strip result;
    reduceStrip<Convert, kHow>(sources, at, rule, result.data());
    for (char* target : targets) std::memcpy(target + at, result.data(), sizeof result);
  }
  if (at == bytes) return;

  std::array<Strip, kMaxSources> padded;
  std::array<const char*, kMaxSources> tails{};
  for (size_t i = 0; i < sources.size(); ++i) {
    padded[i] = {};
    tails[i] = static_cast<const char*>(std::memcpy(padded[i].data(), sources[i] + at, bytes - at));
  }
  Strip result;
  reduceStrip<Convert, kHow>({tails.data(), sources.size()}, 0, rule, result.data());
  for (char* target : targets) std::memcpy(target + at, result.data(), bytes - at);
}

template <class Format, Combine kHow>
void reduceBaseline(const char* const* sources, size_t sourceCount, char* const* targets, size_t targetCount,
                    size_t bytes, Rule rule) {
  reduce<Conversions<Format>, kHow>({sources, sourceCount}, {targets, targetCount}, bytes, rule);
}

#if defined(__x86_64__)

#define WEFT_AVX2 gnu::target("avx2,f16c")
#define WEFT_AVX512 gnu::target("avx2,f16c,avx512f,avx512bw,avx512vl,avx512dq")

/// The compiler does not find the half-precision instructions by itself.
struct HalfInstructions {
  using Format = Float16;
  using Stored = uint16_t;
  using Wide = float;

  [[WEFT_AVX2]] static void widen(const char* from, float* to) {
    for (size_t i = 0; i < kStrip; i += 8) {
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + 2 * i))));
    }
  }
  [[WEFT_AVX2]] static void narrow(const float* from, uint16_t* to) {
    const __m256 nan = _mm256_castsi256_ps(_mm256_set1_epi32(0x7fffffff));
    for (size_t i = 0; i < kStrip; i += 8) {
      const __m256 values = _mm256_loadu_ps(from + i);
      const __m256 canonical = _mm256_blendv_ps(values, nan, _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), _mm256_cvtps_ph(canonical, _MM_FROUND_TO_NEAREST_INT));
    }
  }
};

template <class Format, Combine kHow>
[[WEFT_AVX2, gnu::flatten]] void reduceAvx2(const char* const* sources, size_t sourceCount, char* const* targets,
                                            size_t targetCount, size_t bytes, Rule rule) {
  using Convert = std::conditional_t<std::is_same_v<Format, Float16>, HalfInstructions, Conversions<Format>>;
  reduce<Convert, kHow>({sources, sourceCount}, {targets, targetCount}, bytes, rule);
}

template <class Format, Combine kHow>
[[WEFT_AVX512]] void reduceAvx512(const char* const* sources, size_t sourceCount, char* const* targets,
                                  size_t targetCount, size_t bytes, Rule rule) {
  reduce<Conversions<Format>, kHow>({sources, sourceCount}, {targets, targetCount}, bytes, rule);
}

constexpr uint64_t kStrictControl = 0x1f80;
constexpr uint64_t kControlBits = 0xffc0;
uint64_t readControl() { return _mm_getcsr(); }
void writeControl(uint64_t control) { _mm_setcsr(static_cast<unsigned>(control)); }

#elif defined(__aarch64__)

constexpr uint64_t kStrictControl = 0;
constexpr uint64_t kControlBits = ~uint64_t{0};
// GCC and Clang have no built-in function for this in common.
uint64_t readControl() {
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  return control;
}
void writeControl(uint64_t control) { asm volatile("msr fpcr, %0" ::"r"(control) : "memory"); }

#endif

template <class Format, Combine kHow>
CpuReduce find([[maybe_unused]] VectorSet vectors) {
#if defined(__x86_64__)
  if constexpr (!std::is_same_v<Format, Float16>) {
    if (vectors == VectorSet::Avx512) return reduceAvx512<Format, kHow>;
  }
  if (vectors != VectorSet::Baseline) return reduceAvx2<Format, kHow>;
#endif
  return reduceBaseline<Format, kHow>;
}

}  // namespace

VectorSet widestVectorSet() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("x86-64-v4")) return VectorSet::Avx512;
  if (__builtin_cpu_supports("x86-64-v3")) return VectorSet::Avx2;
#endif
  return VectorSet::Baseline;
}

CpuReduce findCpuReduce(DataType type, Combine combine, VectorSet vectors) {
  return withFormat(type, [&]<class Format>(Format) {
    if (combine == Combine::Add) return find<Format, Combine::Add>(vectors);
    if constexpr (std::is_integral_v<typename Format::Wide>) {
      if (combine == Combine::Bitwise) return find<Format, Combine::Bitwise>(vectors);
    }
    return combine == Combine::Multiply ? find<Format, Combine::Multiply>(vectors)
                                        : find<Format, Combine::Pick>(vectors);
  });
}

void scaleOnCpu(const KernelCall& call, Move move, VectorSet vectors) {
  constexpr uint32_t kRunBytes = 2048;
  std::array<char, kRunBytes> scalars;
  withFormat(call.type, [&]<class Format>(Format) {
    const auto scalar = call.scalar<typename Format::Stored>();
    for (uint32_t at = 0; at < std::min(move.bytes, kRunBytes); at += sizeof scalar) {
      std::memcpy(&scalars[at], &scalar, sizeof scalar);
    }
  });
  const CpuReduce multiply = findCpuReduce(call.type, Combine::Multiply, vectors);
  for (uint32_t at = 0; at < move.bytes; at += kRunBytes) {
    const std::array<const char*, 2> sources{move.from + at, scalars.data()};
    char* target = move.to + at;
    multiply(sources.data(), sources.size(), &target, 1, std::min(move.bytes - at, kRunBytes), call.rule);
  }
}

StrictFloatingPoint::StrictFloatingPoint() : saved_(readControl()) {
  if ((saved_ & kControlBits) != kStrictControl) writeControl(kStrictControl);
}

StrictFloatingPoint::~StrictFloatingPoint() {
  if ((saved_ & kControlBits) != kStrictControl) writeControl(saved_);
}

}  // namespace weft::detail
