#pragma once

// The operations, folded into four ways to combine two values, so that few kernels serve them all.

#include <type_traits>
#include <weft/data_type.hpp>
#include <weft/device/team/formats.hpp>

namespace weft::detail {

enum class Combine : uint8_t { Add, Multiply, Pick, Bitwise };

/// How many ranks' inputs have gone into a reduction's result and its operands. Only an average depends on it.
struct Coverage {
  int ranks = 1;
  /// Where two partial results are reduced, those of the first. It is 0 where the operands are inputs.
  int ranksOfFirst = 0;
};

struct Rule {
  Combine combine;
  bool isSigned;  ///< For integers.
  ReduceOp op : 8;
  uint32_t divisor;  ///< Applied last.
  /// In an average of floats, these turn two partial results back into sums.
  uint32_t firstWeight;
  uint32_t otherWeight;

  WEFT_API static Rule of(DataType type, ReduceOp op, Coverage coverage, int teamSize);

  template <class Wide>
  WEFT_DEVICE_INLINE Wide weightOf(int operand) const {
    return static_cast<Wide>(operand == 0 ? firstWeight : otherWeight);
  }
};

/// Min and Max pass NaN on, and put -0 below +0.
template <class Wide>
WEFT_DEVICE_INLINE Wide pick(Wide a, Wide b, Rule rule) {
  if constexpr (std::is_integral_v<Wide>) {
    // Flipping the sign bit orders signed values as unsigned ones, and flipping every bit reverses the order.
    const auto sign = static_cast<Wide>(Wide{rule.isSigned} << (8 * sizeof(Wide) - 1));
    const auto flip = static_cast<Wide>(rule.op == ReduceOp::Max ? ~sign : sign);
    return static_cast<Wide>(smaller<Wide>(a ^ flip, b ^ flip) ^ flip);
  } else {
    using Bits = std::conditional_t<sizeof(Wide) == sizeof(uint32_t), uint32_t, uint64_t>;
    const Bits flip = Bits{rule.op == ReduceOp::Max} << (8 * sizeof(Wide) - 1);
    const Bits x = bitCast<Bits>(a) ^ flip;
    const Bits y = bitCast<Bits>(b) ^ flip;
    // Where neither is less, they are equal or one is NaN. Either way, joining their bits is right.
    const Bits unlessFirst = bitCast<Wide>(y) < bitCast<Wide>(x) ? y : x | y;
    return bitCast<Wide>((bitCast<Wide>(x) < bitCast<Wide>(y) ? x : unlessFirst) ^ flip);
  }
}

template <Combine kHow, class Wide>
WEFT_DEVICE_INLINE Wide combine(Wide a, Wide b, Rule rule) {
  if constexpr (kHow == Combine::Add) {
    return static_cast<Wide>(a + b);
  } else if constexpr (kHow == Combine::Multiply) {
    return static_cast<Wide>(static_cast<decltype(a + 0U)>(a) * b);  // 16 bits would overflow an `int`.
  } else if constexpr (kHow == Combine::Bitwise) {
    const auto both = static_cast<Wide>(rule.op != ReduceOp::Xor ? ~Wide{0} : 0);
    const auto one = static_cast<Wide>(rule.op != ReduceOp::And ? ~Wide{0} : 0);
    return static_cast<Wide>((a & b & both) | ((a ^ b) & one));
  } else {
    return pick(a, b, rule);
  }
}

/// Integers round toward zero.
template <class Wide>
WEFT_DEVICE_INLINE Wide divide(Wide value, Rule rule) {
  if constexpr (std::is_integral_v<Wide>) {
    const bool negative = rule.isSigned && value >> (8 * sizeof(Wide) - 1) != 0;
    const auto quotient = static_cast<Wide>(static_cast<Wide>(negative ? -value : value) / rule.divisor);
    return static_cast<Wide>(negative ? -quotient : quotient);
  } else {
    return value / static_cast<Wide>(rule.divisor);
  }
}

/// Where an average's sum overflows, it is made again from terms that are multiplied by this. It is the smallest
/// factor by which every `BFloat16` stays exact, and leaves room for 65,536 of the largest values.
inline constexpr float kOverflowScale = 0x1p-16F;

/// Keeps the average of a finite sum finite, even if the partial results in it were rounded up.
template <class Format, class Wide>
WEFT_DEVICE_INLINE Wide limitAverage(Wide sum, Wide average) {
  const Wide largest = Format::kLargest;
  return isFinite(sum) ? larger(-largest, smaller(average, largest)) : average;
}

/// Calls `visit` with a value of the type's format.
#if defined(__NVCC__)
#pragma nv_exec_check_disable  // The host and kernels each bring a visitor of their own kind.
#endif
template <class Visit>
WEFT_DEVICE_INLINE auto withFormat(DataType type, Visit visit) {
  switch (type) {
    case DataType::Int8:
    case DataType::UInt8:
      return visit(Integer<uint8_t>{});
    case DataType::Int32:
    case DataType::UInt32:
      return visit(Integer<uint32_t>{});
    case DataType::Int64:
    case DataType::UInt64:
      return visit(Integer<uint64_t>{});
    case DataType::Float16:
      return visit(Float16{});
    case DataType::BFloat16:
      return visit(BFloat16{});
    case DataType::Float32:
      return visit(Float32{});
    case DataType::Float64:
      return visit(Float64{});
    case DataType::Float8E4M3:
      return visit(Float8E4M3{});
    case DataType::Float8E5M2:
      break;
  }
  return visit(Float8E5M2{});
}

inline constexpr int kDataTypeCount = static_cast<int>(DataType::Float8E5M2) + 1;

}  // namespace weft::detail
