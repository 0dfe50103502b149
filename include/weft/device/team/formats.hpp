#pragma once

// How each element type is stored, and the wider type that it is reduced in. Narrowing rounds to nearest even and
// makes NaN canonical (positive, with every other bit set); FP8 saturates. A GPU's conversion instructions follow the
// same rules, so it gets the same bits as the CPU's arithmetic below.

#include <cstring>
#include <limits>
#include <weft/data_type.hpp>
#include <weft/device/target.hpp>

#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 890
#define WEFT_HAS_FP8_INSTRUCTIONS 1
#else
#define WEFT_HAS_FP8_INSTRUCTIONS 0
#endif

namespace weft::detail {

template <class To, class From>
WEFT_DEVICE_INLINE To bitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class Float>
WEFT_DEVICE_INLINE bool isNan(Float value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

template <class Float>
WEFT_DEVICE_INLINE bool isFinite(Float value) {
  constexpr Float kInfinity = __builtin_huge_valf();
  if constexpr (sizeof(Float) == sizeof(float)) {
    return __builtin_fabsf(value) < kInfinity;
  } else {
    return __builtin_fabs(value) < kInfinity;
  }
}

/// The least power of two that is not below `value`, a positive normal number or infinity.
WEFT_DEVICE_INLINE float powerOfTwoFrom(float value) {
  return bitCast<float>((bitCast<uint32_t>(value) + 0x7fffffU) & 0x7f800000U);
}

/// Signed and unsigned integers are one format: they differ only in the `Rule`.
template <class Unsigned>
struct Integer {
  using Stored = Unsigned;
  using Wide = Unsigned;
  /// Whether it is a float with the exponents of `Wide`, in which a sum of its values can therefore overflow.
  static constexpr bool kHasFullRange = false;
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) { return bits; }
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) { return value; }
};

template <class Float, class Unsigned>
struct NativeFloat {
  using Stored = Unsigned;
  using Wide = Float;
  static constexpr bool kHasFullRange = true;
  static constexpr Wide kLargest = std::numeric_limits<Float>::max();
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) { return bitCast<Wide>(bits); }
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    return isNan(value) ? ~Stored{0} >> 1U : bitCast<Stored>(value);
  }
};

using Float32 = NativeFloat<float, uint32_t>;
using Float64 = NativeFloat<double, uint64_t>;

/// A float with fewer exponent bits than `float`. Written without branches, so that loops over it become vectors.
template <class Unsigned, uint32_t kMantissaBits, uint32_t kLargestFinite, bool kHasInfinity, bool kSaturates>
struct SmallFloat {
  using Stored = Unsigned;
  using Wide = float;

  static constexpr bool kHasFullRange = false;
  static constexpr uint32_t kSignShift = 32 - 8 * sizeof(Stored);
  static constexpr uint32_t kNan = 0x7fffffffU >> kSignShift;
  static constexpr uint32_t kBias = kNan >> kMantissaBits >> 1U;
  static constexpr uint32_t kDropped = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (127 - kBias) << 23U;
  static constexpr uint32_t kSmallestNormal = kRebias + (1U << 23U);
  /// A float whose last bit is worth as much as this format's smallest subnormal.
  static constexpr uint32_t kSubnormalRuler = kSmallestNormal + (kDropped << 23U);

  static WEFT_DEVICE_INLINE Wide widen(Stored bits) {
    const uint32_t magnitude = bits & kNan;
    const uint32_t normal = (magnitude << kDropped) + kRebias;
    const float subnormal = bitCast<float>(kSubnormalRuler + magnitude) - bitCast<float>(uint32_t{kSubnormalRuler});
    const uint32_t special = kHasInfinity && magnitude == kLargestFinite + 1 ? 0x7f800000U : 0x7fffffffU;
    const uint32_t finite = magnitude >> kMantissaBits == 0 ? bitCast<uint32_t>(subnormal) : normal;
    return bitCast<float>((magnitude > kLargestFinite ? special : finite) | (bits & ~kNan) << kSignShift);
  }

  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    const auto bits = bitCast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffffU;
    const uint32_t normal =
        (magnitude - kRebias + (1U << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1U)) >> kDropped;
    // The addition itself rounds to the ruler's last bit.
    const float onRuler = bitCast<float>(magnitude) + bitCast<float>(uint32_t{kSubnormalRuler});
    const uint32_t rounded = magnitude < kSmallestNormal ? bitCast<uint32_t>(onRuler) - kSubnormalRuler : normal;
    const uint32_t limited = smaller(rounded, kSaturates ? kLargestFinite : kLargestFinite + 1);
    return static_cast<Stored>(magnitude > 0x7f800000U ? kNan : limited | (bits ^ magnitude) >> kSignShift);
  }
};

struct Float16 : SmallFloat<uint16_t, 10, 0x7bff, true, false> {
#if WEFT_ON_NVIDIA
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    Stored bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
  static WEFT_DEVICE_INLINE uint32_t addPairs(uint32_t a, uint32_t b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  }
#elif WEFT_ON_AMD
  // Its instruction for narrowing keeps a NaN's sign and payload.
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) { return bitCast<_Float16>(bits); }
#endif
};

struct BFloat16 {
  using Stored = uint16_t;
  using Wide = float;
  static constexpr bool kHasFullRange = true;
  static constexpr Wide kLargest = 0x1.fep127F;
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) { return bitCast<float>(uint32_t{bits} << 16U); }
#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 800
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    Stored bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
  static WEFT_DEVICE_INLINE uint32_t addPairs(uint32_t a, uint32_t b) {
    constexpr uint32_t kOnes = 0x3f803f80;  // A plain addition came only with Hopper.
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(kOnes), "r"(b));
    return a;
  }
#else
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    const auto bits = bitCast<uint32_t>(value);
    return static_cast<Stored>(isNan(value) ? 0x7fffU : (bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U);
  }
#endif
};

/// For the three types that models compute in.
template <class Work>
WEFT_DEVICE_INLINE void withFloatFormat(DataType type, Work work) {
  if (type == DataType::BFloat16) return work(BFloat16());
  if (type == DataType::Float16) return work(Float16());
  work(Float32());
}

/// Whether the GPU adds two elements to two others in one instruction. For a sum of two that gives the same bits as
/// going through `float`, whose significand is more than twice as long, so that its rounding never shows.
template <class Format, class = uint32_t>
inline constexpr bool kAddsPairs = false;
template <class Format>
inline constexpr bool kAddsPairs<Format, decltype(Format::addPairs(0U, 0U))> = true;

// The FP8 instructions convert pairs; one half of each goes unused.

struct Float8E4M3 : SmallFloat<uint8_t, 3, 0x7e, false, true> {
#if WEFT_HAS_FP8_INSTRUCTIONS
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(uint16_t{bits}));
    return Float16::widen(static_cast<uint16_t>(halves));
  }
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    return static_cast<Stored>(pair);
  }
#endif
};

struct Float8E5M2 : SmallFloat<uint8_t, 2, 0x7b, true, true> {
#if WEFT_HAS_FP8_INSTRUCTIONS
  static WEFT_DEVICE_INLINE Wide widen(Stored bits) { return Float16::widen(static_cast<uint16_t>(bits << 8U)); }
  static WEFT_DEVICE_INLINE Stored narrow(Wide value) {
    uint16_t pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    return static_cast<Stored>(pair);
  }
#endif
};

}  // namespace weft::detail
