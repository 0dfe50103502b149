#include "cli/bench/elements.hpp"

#include <algorithm>
#include <cmath>

namespace weft::cli {

namespace {

uint64_t floatBits(double value, int fractionBits, int bias) {
  if (value == 0) return 0;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  // A normal number's leading bit carries into the exponent.
  return (static_cast<uint64_t>(exponent + bias - 1) << fractionBits) +
         static_cast<uint64_t>(std::ldexp(value, fractionBits - exponent));
}

}  // namespace

uint64_t bitsOf(double value, DataType type) {
  switch (type) {
    case DataType::Float8E4M3:
      return floatBits(value, 3, 7);
    case DataType::Float8E5M2:
      return floatBits(value, 2, 15);
    case DataType::Float16:
      return floatBits(value, 10, 15);
    case DataType::BFloat16:
      return floatBits(value, 7, 127);
    case DataType::Float32:
      return floatBits(value, 23, 127);
    case DataType::Float64:
      return floatBits(value, 52, 1023);
    default:
      return static_cast<uint64_t>(value);
  }
}

}  // namespace weft::cli
