#pragma once

// The narrow floating-point types, short vectors of elements, and their arithmetic. Only `DataType` needs no toolkit.

#include <mscclpp/device.hpp>
#include <weft/vendor.hpp>

namespace mscclpp {

/// The numbers are those of 0.9.0. The names of later releases follow.
enum class DataType {
  INT32,
  UINT32,
  FLOAT16,
  FLOAT32,
  BFLOAT16,
  FLOAT8_E4M3,
  FLOAT8_E5M2,
  UINT8,
  FLOAT8_E4M3B15,
  FLOAT8_E4M3FNUZ,
  FLOAT8_E5M2FNUZ,
  FLOAT8_E4M3FN = FLOAT8_E4M3,
  AUTO = 255,
};

}  // namespace mscclpp

#if WEFT_FOR_AMD ? __has_include(<hip/hip_runtime.h>) : __has_include(<cuda_runtime.h>)

#include <cstdint>
#include <type_traits>
#include <weft/device/team/formats.hpp>

#if WEFT_FOR_AMD
#include <hip/hip_runtime.h>
// These need the runtime before them.
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

namespace mscclpp::detail {
using BFloat16 = hip_bfloat16;
}
/// HIP 5 has no such pair.
struct alignas(4) __bfloat162 {
  hip_bfloat16 x, y;
};
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace mscclpp::detail {
using BFloat16 = __nv_bfloat16;
}
using __bfloat162 = __nv_bfloat162;

#define __FP8_TYPES_EXIST__
using __fp8_e4m3 = __nv_fp8_e4m3;
using __fp8x2_e4m3 = __nv_fp8x2_e4m3;
using __fp8x4_e4m3 = __nv_fp8x4_e4m3;
using __fp8_e5m2 = __nv_fp8_e5m2;
using __fp8x2_e5m2 = __nv_fp8x2_e5m2;
using __fp8x4_e5m2 = __nv_fp8x4_e5m2;
#endif

// The <immintrin.h> of some compilers has that name too.
#if !defined(_AVX512BF16VLINTRIN_H_INCLUDED) && !defined(__AVX512BF16INTRIN_H)
using __bfloat16 = mscclpp::detail::BFloat16;
#endif

/// A sign, 4 exponent bits with a bias of 15, and 3 mantissa bits. It has no infinity and no NaN.
struct __fp8_e4m3b15 {
  __fp8_e4m3b15() = default;
  MSCCLPP_HOST_DEVICE_INLINE explicit __fp8_e4m3b15(uint8_t raw) : __x(raw) {}
  /// Rounds to nearest even, and saturates at 0.9375, which is also what NaN becomes.
  MSCCLPP_HOST_DEVICE_INLINE explicit __fp8_e4m3b15(float value) {
    constexpr float kLargest = 0.9375F;
    const float limited = value < -kLargest ? -kLargest : (value < kLargest ? value : kLargest);
    __x = weft::detail::Float8E4M3::narrow(limited * 256);  // The bias of that format is less by 8.
  }
  static MSCCLPP_HOST_DEVICE_INLINE __fp8_e4m3b15 fromRaw(uint8_t raw) { return __fp8_e4m3b15(raw); }

  /// It is a half without the highest exponent bit and the lowest 7 mantissa bits.
  MSCCLPP_HOST_DEVICE_INLINE operator float() const {
    return weft::detail::Float16::widen(static_cast<uint16_t>((__x & 0x80U) << 8U | (__x & 0x7fU) << 7U));
  }

  uint8_t __x;
};

struct __fp8x2_e4m3b15 {
  uint16_t __x;
};

struct __fp8x4_e4m3b15 {
  uint32_t __x;
};

namespace mscclpp {

/// It has no words unless `Bytes` is a multiple of 4.
template <int Bytes, bool = Bytes % 4 == 0>
struct Words {};

template <int Bytes>
struct alignas(Bytes) Words<Bytes, true> {
  MSCCLPP_HOST_DEVICE_INLINE uint32_t& operator[](int index) { return w[index]; }
  MSCCLPP_HOST_DEVICE_INLINE const uint32_t& operator[](int index) const { return w[index]; }

  uint32_t w[Bytes / 4];
};

namespace detail {

// clang-format off
/// The type that a GPU moves with the fewest instructions.
template <int Bytes> struct BitsOf { using Type = Words<Bytes>; };
template <> struct BitsOf<1> { using Type = uint8_t; };
template <> struct BitsOf<2> { using Type = uint16_t; };
template <> struct BitsOf<4> { using Type = uint32_t; };
template <> struct BitsOf<8> { using Type = uint2; };
template <> struct BitsOf<16> { using Type = uint4; };

template <class T, int N> struct StorageOf : BitsOf<sizeof(T) * N> {};
template <class T> struct StorageOf<T, 1> { using Type = T; };
template <> struct StorageOf<int32_t, 2> { using Type = int2; };
template <> struct StorageOf<int32_t, 4> { using Type = int4; };
template <> struct StorageOf<float, 2> { using Type = float2; };
template <> struct StorageOf<float, 4> { using Type = float4; };
template <> struct StorageOf<__half, 2> { using Type = __half2; };
template <> struct StorageOf<BFloat16, 2> { using Type = __bfloat162; };
template <> struct StorageOf<__fp8_e4m3b15, 2> { using Type = __fp8x2_e4m3b15; };
template <> struct StorageOf<__fp8_e4m3b15, 4> { using Type = __fp8x4_e4m3b15; };

/// The conversions of a vendor's narrow float. Weft's own also work on the host, with every compiler.
template <class T> struct FormatOf { using Type = void; };
template <> struct FormatOf<__half> { using Type = weft::detail::Float16; };
template <> struct FormatOf<BFloat16> { using Type = weft::detail::BFloat16; };

#if defined(__FP8_TYPES_EXIST__)
template <> struct StorageOf<__fp8_e4m3, 2> { using Type = __fp8x2_e4m3; };
template <> struct StorageOf<__fp8_e4m3, 4> { using Type = __fp8x4_e4m3; };
template <> struct StorageOf<__fp8_e5m2, 2> { using Type = __fp8x2_e5m2; };
template <> struct StorageOf<__fp8_e5m2, 4> { using Type = __fp8x4_e5m2; };
template <> struct FormatOf<__fp8_e4m3> { using Type = weft::detail::Float8E4M3; };
template <> struct FormatOf<__fp8_e5m2> { using Type = weft::detail::Float8E5M2; };
#endif
// clang-format on

}  // namespace detail

/// `N` elements, which move as one.
template <class T, int N>
union alignas(sizeof(T) * N) VectorType {
  using ElementType = T;
  using StorageType = typename detail::StorageOf<T, N>::Type;
  static constexpr int Size = N;

  VectorType() = default;
  MSCCLPP_HOST_DEVICE_INLINE VectorType(const StorageType& value) : storage(value) {}
  // CUDA's pairs have copy constructors, so a union of them gets none by default.
  MSCCLPP_HOST_DEVICE_INLINE VectorType(const VectorType& other) : bits_(other.bits_) {}
  MSCCLPP_HOST_DEVICE_INLINE VectorType& operator=(const VectorType& other) {
    bits_ = other.bits_;
    return *this;
  }

  MSCCLPP_HOST_DEVICE_INLINE operator StorageType() const { return storage; }
  MSCCLPP_HOST_DEVICE_INLINE operator T*() { return data; }
  MSCCLPP_HOST_DEVICE_INLINE operator const T*() const { return data; }

  // With a fixed type of index, others would also match the subscript of the pointer above.
  template <class Index>
  MSCCLPP_HOST_DEVICE_INLINE T& operator[](Index index) {
    return data[index];
  }
  template <class Index>
  MSCCLPP_HOST_DEVICE_INLINE const T& operator[](Index index) const {
    return data[index];
  }

  T data[N];
  Words<sizeof(T) * N> words;
  StorageType storage;

 private:
  typename detail::BitsOf<sizeof(T) * N>::Type bits_;
};

using i32x1 = VectorType<int32_t, 1>;
using i32x2 = VectorType<int32_t, 2>;
using i32x4 = VectorType<int32_t, 4>;
using u32x1 = VectorType<uint32_t, 1>;
using u32x2 = VectorType<uint32_t, 2>;
using u32x4 = VectorType<uint32_t, 4>;
using f32x1 = VectorType<float, 1>;
using f32x2 = VectorType<float, 2>;
using f32x4 = VectorType<float, 4>;
using f32x8 = VectorType<float, 8>;
using f32x16 = VectorType<float, 16>;
using f64x1 = VectorType<double, 1>;
using u8x2 = VectorType<uint8_t, 2>;
using u8x4 = VectorType<uint8_t, 4>;
using f16x2 = VectorType<__half, 2>;
using f16x4 = VectorType<__half, 4>;
using f16x8 = VectorType<__half, 8>;
using f16x16 = VectorType<__half, 16>;
using bf16x2 = VectorType<detail::BFloat16, 2>;
using bf16x4 = VectorType<detail::BFloat16, 4>;
using bf16x8 = VectorType<detail::BFloat16, 8>;
using f8_e4m3b15x2 = VectorType<__fp8_e4m3b15, 2>;
using f8_e4m3b15x4 = VectorType<__fp8_e4m3b15, 4>;
using f8_e4m3b15x8 = VectorType<__fp8_e4m3b15, 8>;
using f8_e4m3b15x16 = VectorType<__fp8_e4m3b15, 16>;
#if defined(__FP8_TYPES_EXIST__)
using f8_e4m3x2 = VectorType<__fp8_e4m3, 2>;
using f8_e4m3x4 = VectorType<__fp8_e4m3, 4>;
using f8_e4m3x8 = VectorType<__fp8_e4m3, 8>;
using f8_e4m3x16 = VectorType<__fp8_e4m3, 16>;
using f8_e5m2x2 = VectorType<__fp8_e5m2, 2>;
using f8_e5m2x4 = VectorType<__fp8_e5m2, 4>;
using f8_e5m2x8 = VectorType<__fp8_e5m2, 8>;
using f8_e5m2x16 = VectorType<__fp8_e5m2, 16>;
#endif

template <class To, class From>
MSCCLPP_HOST_DEVICE_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast needs types of one size");
  // nvcc would load each byte of `from` by itself.
  const From whole = from;
  return weft::detail::bitCast<To>(whole);
}

namespace detail {

template <class T>
inline constexpr bool kIsVector = false;
template <class T, int N>
inline constexpr bool kIsVector<VectorType<T, N>> = true;

template <class T>
inline constexpr bool kHasFormat = !std::is_void_v<typename FormatOf<T>::Type>;
template <class T>
inline constexpr bool kIsNarrowFloat = kHasFormat<T> || std::is_same_v<T, __fp8_e4m3b15>;

/// A narrow float as a `float`, and any other element as it is.
template <class T>
MSCCLPP_HOST_DEVICE_INLINE auto widen(const T& value) {
  if constexpr (kHasFormat<T>) {
    using Format = typename FormatOf<T>::Type;
    return Format::widen(mscclpp::bit_cast<typename Format::Stored>(value));
  } else if constexpr (kIsNarrowFloat<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

/// Floats round to nearest even, and those of 8 bits saturate.
template <class T, class Wide>
MSCCLPP_HOST_DEVICE_INLINE T narrow(Wide value) {
  if constexpr (kHasFormat<T>) {
    return mscclpp::bit_cast<T>(FormatOf<T>::Type::narrow(static_cast<float>(value)));
  } else if constexpr (kIsNarrowFloat<T>) {
    return T(static_cast<float>(value));
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace detail

/// Makes an infinite `__half`, `__half2` or `__fp8_e5m2` the largest finite value of its sign.
template <class T>
MSCCLPP_HOST_DEVICE_INLINE T clip(T value) {
  using Format = typename detail::FormatOf<T>::Type;
  if constexpr (std::is_same_v<T, __half2>) {
    const auto halves = mscclpp::bit_cast<uint32_t>(value);
    const uint32_t low = (halves & 0x7fffU) == 0x7c00U ? 1 : 0;
    const uint32_t high = (halves & 0x7fff0000U) == 0x7c000000U ? 0x10000 : 0;
    return mscclpp::bit_cast<T>(halves - low - high);
  } else if constexpr (std::is_same_v<Format, weft::detail::Float16> ||
                       std::is_same_v<Format, weft::detail::Float8E5M2>) {
    using Bits = typename Format::Stored;
    constexpr uint32_t kInfinity = 0x7cU << (8 * sizeof(T) - 8);
    const auto bits = mscclpp::bit_cast<Bits>(value);
    return mscclpp::bit_cast<T>(static_cast<Bits>((bits & Format::kNan) == kInfinity ? bits - 1 : bits));
  } else {
    return value;
  }
}

/// A sum of 8-bit floats saturates, with or without `UseClip`.
template <bool UseClip = true, class T, std::enable_if_t<detail::kIsNarrowFloat<T> && sizeof(T) == 1, int> = 0>
MSCCLPP_HOST_DEVICE_INLINE T operator+(const T& left, const T& right) {
  return detail::narrow<T>(detail::widen(left) + detail::widen(right));
}

/// By element. Integers wrap around, and with `UseClip` a sum of halves is clipped.
template <bool UseClip = true, class T, int N>
MSCCLPP_HOST_DEVICE_INLINE VectorType<T, N> operator+(const VectorType<T, N>& left, const VectorType<T, N>& right) {
  using Format = typename detail::FormatOf<T>::Type;
  const VectorType<T, N> a = left, b = right;  // One load for each.
  VectorType<T, N> sum;
  if constexpr (weft::detail::kAddsPairs<Format> && N % 2 == 0) {
    WEFT_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const auto pair =
          mscclpp::bit_cast<typename detail::StorageOf<T, 2>::Type>(Format::addPairs(a.words[i], b.words[i]));
      sum.words[i] = mscclpp::bit_cast<uint32_t>(UseClip ? mscclpp::clip(pair) : pair);
    }
  } else {
    WEFT_UNROLL
    for (int i = 0; i < N; ++i) {
      const T element = detail::narrow<T>(detail::widen(a[i]) + detail::widen(b[i]));
      sum[i] = UseClip ? mscclpp::clip(element) : element;
    }
  }
  return sum;
}

/// Of vectors, by element. A number counts as less than NaN.
template <class T>
MSCCLPP_HOST_DEVICE_INLINE T min(const T& left, const T& right) {
  if constexpr (detail::kIsVector<T>) {
    const T a = left, b = right;
    T least;
    WEFT_UNROLL
    for (int i = 0; i < T::Size; ++i) least[i] = mscclpp::min(a[i], b[i]);
    return least;
  } else {
    const auto a = detail::widen(left);
    if constexpr (std::is_floating_point_v<decltype(a)>) {
      if (weft::detail::isNan(a)) return right;
    }
    return detail::widen(right) < a ? right : left;
  }
}

/// Converts each element. Results of 8 bits saturate.
template <class To, class From>
MSCCLPP_HOST_DEVICE_INLINE To to(const From& from) {
  static_assert(To::Size == From::Size, "to converts vectors of one size");
  using Element = typename To::ElementType;
  const From whole = from;
  To result;
  WEFT_UNROLL
  for (int i = 0; i < To::Size; ++i) {
    const auto value = detail::widen(whole[i]);
    if constexpr (std::is_same_v<Element, uint8_t>) {
      const auto number = static_cast<float>(value);
      result[i] = static_cast<uint8_t>(number > 0 ? weft::detail::smaller(number, 255.0F) : 0);
    } else {
      result[i] = detail::narrow<Element>(value);
    }
  }
  return result;
}

}  // namespace mscclpp

#endif
