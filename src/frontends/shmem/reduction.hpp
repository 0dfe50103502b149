#pragma once

#include <optional>
#include <type_traits>
#include <weft/data_type.hpp>

namespace weft::shmem {

enum class Combination { Sum, Product, Min, Max, And, Or, Xor };

struct Reduction {
  size_t elementBytes;
  /// A team's own way to do it, if it has one.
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

template <class T, Combination kHow>
T combined(T left, T right) {
  if constexpr (kHow == Combination::Min) return right < left ? right : left;
  if constexpr (kHow == Combination::Max) return left < right ? right : left;
  if constexpr (kHow == Combination::And) return left & right;
  if constexpr (kHow == Combination::Or) return left | right;
  if constexpr (kHow == Combination::Xor) return left ^ right;
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;  // It wraps around.
  return static_cast<T>(kHow == Combination::Sum ? static_cast<Wide>(left) + right : static_cast<Wide>(left) * right);
}

template <class T, Combination kHow>
Reduction reductionOf() {
  constexpr std::optional<DataType> kType = dataTypeOf<T>();
  if constexpr (kType.has_value() && kHow <= Combination::Max) {
    return {sizeof(T), std::pair(*kType, static_cast<ReduceOp>(kHow)), nullptr};
  } else {
    return {sizeof(T), std::nullopt, [](void* into, const void* from, size_t count) {
              T* results = static_cast<T*>(into);
              for (size_t i = 0; i < count; ++i)
                results[i] = combined<T, kHow>(results[i], static_cast<const T*>(from)[i]);
            }};
  }
}

}  // namespace weft::shmem
