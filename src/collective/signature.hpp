#pragma once

#include <cstdint>
#include <string>
#include <weft/data_type.hpp>

namespace weft::detail {

enum class Collective : uint8_t { AllReduce, RegisterBuffer };

inline constexpr uint64_t kMaxCount = (uint64_t{1} << 48) - 1;

/// One word that tells calls apart.
constexpr uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op) {
  return count | static_cast<uint64_t>(type) << 48U | static_cast<uint64_t>(op) << 52U |
         static_cast<uint64_t>(collective) << 56U;
}

std::string describeSignature(uint64_t signature);

}  // namespace weft::detail
