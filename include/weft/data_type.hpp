#pragma once

#include <cstddef>
#include <iosfwd>
#include <weft/export.hpp>

namespace weft {

enum class DataType {
  Int8,
  UInt8,
  Int32,
  UInt32,
  Int64,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Float8E4M3,
  Float8E5M2,
};

/// The last three are bitwise, and only for integers.
enum class ReduceOp { Sum, Product, Min, Max, Average, And, Or, Xor };

/// The bytes in one element, or 0 for a value that names no type.
constexpr size_t sizeOf(DataType type) {
  switch (type) {
    case DataType::Int8:
    case DataType::UInt8:
    case DataType::Float8E4M3:
    case DataType::Float8E5M2:
      return 1;
    case DataType::Float16:
    case DataType::BFloat16:
      return 2;
    case DataType::Int32:
    case DataType::UInt32:
    case DataType::Float32:
      return 4;
    case DataType::Int64:
    case DataType::UInt64:
    case DataType::Float64:
      return 8;
  }
  return 0;
}

WEFT_API std::ostream& operator<<(std::ostream& out, DataType type);
WEFT_API std::ostream& operator<<(std::ostream& out, ReduceOp op);

}  // namespace weft
