#pragma once

#include <optional>
#include <type_traits>
#include <weft/data_type.hpp>

namespace weft::shmem {

struct Reduction {
  size_t elementBytes;
  /// A team's own way to do it. It lacks 16-bit integers, `long double` and complex numbers, but for bitwise
  /// operations.
  std::optional<std::pair<DataType, ReduceOp>> native;
  void (*combine)(void* into, const void* from, size_t count);
};

template <class T>
constexpr std::optional<DataType> dataTypeOf() {
  if (std::is_same_v<T, float>) return DataType::Float32;
  if (std::is_same_v<T, double>) return DataType::Float64;
  if (!std::is_integral_v<T> || sizeof(T) == 2) return std::nullopt;
  if (std::is_signed_v<T>) return sizeof(T) == 1 ? DataType::Int8 : sizeof(T) == 4 ? DataType::Int32 : DataType::Int64;
  return sizeof(T) == 1 ? DataType::UInt8 : sizeof(T) == 4 ? DataType::UInt32 : DataType::UInt64;
}

template <class T, ReduceOp kHow>
T combined(T left, T right) {
  if constexpr (kHow == ReduceOp::Min) return right < left ? right : left;
  if constexpr (kHow == ReduceOp::Max) return left < right ? right : left;
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // It wraps around.
  return static_cast<T>(kHow == ReduceOp::Sum ? static_cast<Wide>(left) + right : static_cast<Wide>(left) * right);
}

template <class T, ReduceOp kHow>
Reduction reductionOf() {
  constexpr std::optional<DataType> kType = dataTypeOf<T>();
  if constexpr (kType.has_value() || kHow >= ReduceOp::And) {
    return {sizeof(T), std::pair(kType.value_or(DataType::UInt8), kHow), nullptr};
  } else {
    return {sizeof(T), std::nullopt, [](void* into, const void* from, size_t count) {
              T* results = static_cast<T*>(into);
              for (size_t i = 0; i < count; ++i)
                results[i] = combined<T, kHow>(results[i], static_cast<const T*>(from)[i]);
            }};
  }
}

}  // namespace weft::shmem
