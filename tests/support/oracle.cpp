#include "support/oracle.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <random>

namespace weft::test {

namespace {

struct FloatLayout {
  int mantissaBits;
  int exponentBits;
  double largest;
  bool hasInfinity;
  bool saturates;

  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  uint64_t signBit() const { return uint64_t{1} << (mantissaBits + exponentBits); }
  uint64_t infinity() const { return ((uint64_t{1} << exponentBits) - 1) << mantissaBits; }
};

std::optional<FloatLayout> layoutOf(DataType type) {
  if (type == DataType::Float16) return FloatLayout{10, 5, 65504, true, false};
  if (type == DataType::BFloat16) return FloatLayout{7, 8, 0x1.fep127, true, false};
  if (type == DataType::Float32) return FloatLayout{23, 8, 0x1.fffffep127, true, false};
  if (type == DataType::Float64) return FloatLayout{52, 11, 0x1.fffffffffffffp1023, true, false};
  if (type == DataType::Float8E4M3) return FloatLayout{3, 4, 448, false, true};
  if (type == DataType::Float8E5M2) return FloatLayout{2, 5, 57344, true, true};
  return std::nullopt;
}

double decode(uint64_t bits, const FloatLayout& layout) {
  const uint64_t magnitude = bits & (layout.signBit() - 1);
  const double sign = magnitude == bits ? 1 : -1;
  if (magnitude == layout.signBit() - 1 || (layout.hasInfinity && magnitude > layout.infinity())) return NAN;
  if (layout.hasInfinity && magnitude == layout.infinity()) return sign * INFINITY;
  const uint64_t one = uint64_t{1} << layout.mantissaBits;
  const auto exponent = static_cast<int>(magnitude / one);
  const auto significand = static_cast<double>(exponent == 0 ? magnitude : one + magnitude % one);
  return sign * std::ldexp(significand, std::max(exponent, 1) - layout.bias() - layout.mantissaBits);
}

uint64_t encode(double value, const FloatLayout& layout) {
  if (std::isnan(value)) return layout.signBit() - 1;
  const uint64_t sign = std::signbit(value) ? layout.signBit() : 0;
  const double magnitude = layout.saturates ? std::min(std::abs(value), layout.largest) : std::abs(value);
  if (magnitude == 0) return sign;
  if (std::isinf(magnitude)) return sign | layout.infinity();
  const int exponent = std::max(std::ilogb(magnitude), 1 - layout.bias());
  const double steps = std::nearbyint(std::ldexp(magnitude, layout.mantissaBits - exponent));
  if (std::ldexp(steps, exponent - layout.mantissaBits) > layout.largest) return sign | layout.infinity();
  return sign | ((static_cast<uint64_t>(exponent + layout.bias() - 1) << layout.mantissaBits) + std::llround(steps));
}

template <class Float>
Float combineFloats(Float a, Float b, ReduceOp op) {
  if (op == ReduceOp::Product) return a * b;
  if (op != ReduceOp::Min && op != ReduceOp::Max) return a + b;
  if (std::isnan(a) || std::isnan(b)) return NAN;
  const bool aIsLess = a == b ? std::signbit(a) : a < b;
  return aIsLess == (op == ReduceOp::Min) ? a : b;
}

using Column = std::vector<PartialResult>;

int ranksOf(const Column& column) {
  int ranks = 0;
  for (const PartialResult& each : column) ranks += each.ranks;
  return ranks;
}

template <class Float>
uint64_t averageFloats(const Column& column, const FloatLayout& layout, int teamSize) {
  const auto divisorOf = [&](unsigned ranks) {
    const bool isPlainAverage = layout.exponentBits < 8 || static_cast<int>(ranks) == teamSize;
    return static_cast<Float>(isPlainAverage ? ranks : std::bit_ceil(ranks));
  };
  const auto sumTimes = [&](Float scale) {
    Float sum = -0.0;
    for (const PartialResult& each : column) {
      // Stored, so that the compiler cannot fuse the product with the sum.
      const volatile Float term = static_cast<Float>(decode(each.bits, layout)) * (divisorOf(each.ranks) * scale);
      sum += term;
    }
    return sum;
  };
  const Float divisor = divisorOf(ranksOf(column));
  if (const Float sum = sumTimes(1); std::isfinite(sum)) return encode(sum / divisor, layout);
  const Float scaled = sumTimes(0x1p-16);
  const double average = scaled / std::ldexp(divisor, -16);
  return encode(std::isfinite(scaled) ? std::clamp(average, -layout.largest, layout.largest) : average, layout);
}

template <class Float>
uint64_t reduceFloats(const Column& column, const FloatLayout& layout, ReduceOp op, int teamSize) {
  if (op == ReduceOp::Average) return averageFloats<Float>(column, layout, teamSize);
  auto result = static_cast<Float>(decode(column[0].bits, layout));
  for (size_t rank = 1; rank < column.size(); ++rank) {
    result = combineFloats(result, static_cast<Float>(decode(column[rank].bits, layout)), op);
  }
  return encode(result, layout);
}

template <class Integer>
uint64_t reduceIntegers(const Column& column, ReduceOp op, size_t divisor) {
  auto result = static_cast<Integer>(column[0].bits);
  for (size_t rank = 1; rank < column.size(); ++rank) {
    const auto next = static_cast<Integer>(column[rank].bits);
    if (op == ReduceOp::Min || op == ReduceOp::Max) {
      result = op == ReduceOp::Min ? std::min(result, next) : std::max(result, next);
    } else if (op == ReduceOp::And) {
      result &= next;
    } else if (op == ReduceOp::Or) {
      result |= next;
    } else if (op == ReduceOp::Xor) {
      result ^= next;
    } else if (op == ReduceOp::Product) {
      __builtin_mul_overflow(result, next, &result);
    } else {
      __builtin_add_overflow(result, next, &result);
    }
  }
  return static_cast<uint64_t>(op == ReduceOp::Average ? result / static_cast<Integer>(divisor) : result);
}

uint64_t reduceColumn(const Column& column, DataType type, ReduceOp op, int teamSize) {
  if (const std::optional<FloatLayout> layout = layoutOf(type)) {
    return (type == DataType::Float64 ? reduceFloats<double> : reduceFloats<float>)(column, *layout, op, teamSize);
  }
  const size_t divisor = ranksOf(column) == teamSize ? teamSize : 1;
  if (type == DataType::Int8) return reduceIntegers<int8_t>(column, op, divisor);
  if (type == DataType::UInt8) return reduceIntegers<uint8_t>(column, op, divisor);
  if (type == DataType::Int32) return reduceIntegers<int32_t>(column, op, divisor);
  if (type == DataType::UInt32) return reduceIntegers<uint32_t>(column, op, divisor);
  return (type == DataType::Int64 ? reduceIntegers<int64_t> : reduceIntegers<uint64_t>)(column, op, divisor);
}

}  // namespace

const std::vector<DataType>& allTypes() {
  using enum DataType;
  static const std::vector kTypes{Int8,    UInt8,    Int32,   UInt32,  Int64,      UInt64,
                                  Float16, BFloat16, Float32, Float64, Float8E4M3, Float8E5M2};
  return kTypes;
}

const std::vector<ReduceOp>& allOps() {
  using enum ReduceOp;
  static const std::vector kOps{Sum, Product, Min, Max, Average};
  return kOps;
}

Islands islandsOf(size_t ranks, const std::vector<int>& hosts) {
  Islands islands;
  std::map<int, size_t> latestOfHost;
  for (size_t rank = 0; rank < ranks; ++rank) {
    size_t& latest = latestOfHost.try_emplace(hosts.empty() ? 0 : hosts[rank], islands.size()).first->second;
    if (latest < islands.size() && islands[latest].size() == 16) latest = islands.size();
    if (latest == islands.size()) islands.emplace_back();
    islands[latest].push_back(static_cast<int>(rank));
  }
  return islands;
}

Bytes reduceSlowly(const std::vector<Bytes>& inputs, DataType type, ReduceOp op, const std::vector<int>& hosts) {
  const Islands islands = islandsOf(inputs.size(), hosts);
  const size_t width = sizeOf(type);
  Column column;
  const auto reduce = [&] { return reduceColumn(column, type, op, static_cast<int>(inputs.size())); };
  const auto join = [&](PartialResult left, PartialResult right) {
    column = {left, right};
    return reduce();
  };

  Bytes result(inputs[0].size());
  Column ofIslands;
  for (size_t at = 0; at < result.size(); at += width) {
    ofIslands.clear();
    for (const std::vector<int>& island : islands) {
      column.assign(island.size(), {.bits = 0, .ranks = 1});
      for (size_t i = 0; i < island.size(); ++i) std::memcpy(&column[i].bits, &inputs[island[i]][at], width);
      // A lone rank's input travels as it is, even an infinity that rounding would saturate.
      ofIslands.push_back({island.size() == 1 && islands.size() > 1 ? column[0].bits : reduce(), ranksOf(column)});
    }
    const uint64_t bits = joinIslands(ofIslands, join);
    std::memcpy(&result[at], &bits, width);
  }
  return result;
}

std::vector<double> valuesOfFloats(const Bytes& bytes, DataType type) {
  std::vector<double> values(bytes.size() / sizeOf(type));
  for (size_t i = 0; i < values.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * sizeOf(type)], sizeOf(type));
    values[i] = decode(bits, layoutOf(type).value());
  }
  return values;
}

Bytes floatsOf(const std::vector<double>& values, DataType type) {
  Bytes bytes(values.size() * sizeOf(type));
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t bits = encode(values[i], layoutOf(type).value());
    std::memcpy(&bytes[i * sizeOf(type)], &bits, sizeOf(type));
  }
  return bytes;
}

Bytes sampleInput(size_t count, DataType type, uint64_t seed) {
  const size_t width = sizeOf(type);
  Bytes bytes = noise(count * width, seed);
  const std::optional<FloatLayout> layout = layoutOf(type);
  std::mt19937_64 random(~seed);
  std::uniform_real_distribution<double> near(-4, 4);
  for (size_t i = 0; layout && i < count; ++i) {
    if (i % 8 == 7) continue;
    const uint64_t special = (random() % 2 == 0 ? layout->signBit() : 0) | (i % 64 == 3 ? layout->infinity() : i % 3);
    const double value = near(random) * (i % 16 == 5 ? layout->largest / 4 : 1);
    const uint64_t bits = i % 16 == 3 ? special : encode(value, *layout);
    std::memcpy(&bytes[i * width], &bits, width);
  }
  return bytes;
}

}  // namespace weft::test
