#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <weft/data_type.hpp>

namespace weft::detail {

enum class Collective : uint8_t { AllReduce, RegisterBuffer };

inline constexpr uint64_t kMaxCount = (uint64_t{1} << 44) - 1;

/// What tells calls apart, in one word.
struct Signature {
  uint64_t count : 44;
  uint64_t type : 4;
  uint64_t op : 4;
  uint64_t collective : 4;
  /// Calls that have thrown for their arguments. A rank that goes on after one, while its peers made
  /// theirs, is a call behind, and would add the wrong buffers.
  uint64_t rejected : 8;
};

inline uint64_t signatureOf(Collective collective, uint64_t count, DataType type, ReduceOp op, uint64_t rejected) {
  return std::bit_cast<uint64_t>(Signature{count, static_cast<uint64_t>(type), static_cast<uint64_t>(op),
                                           static_cast<uint64_t>(collective), rejected % 256});
}

std::string describeSignature(uint64_t word);

}  // namespace weft::detail
