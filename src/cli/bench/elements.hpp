#pragma once

#include <array>
#include <cstdint>
#include <weft/data_type.hpp>

namespace weft::cli {

/// By `DataType`.
inline constexpr std::array<const char*, 12> kTypeNames{"Int8",    "UInt8",   "Int32",      "UInt32",
                                                        "Int64",   "UInt64",  "Float16",    "BFloat16",
                                                        "Float32", "Float64", "Float8E4M3", "Float8E5M2"};

inline const char* nameOf(DataType type) { return kTypeNames[static_cast<size_t>(type)]; }
inline bool isInteger(DataType type) { return type <= DataType::UInt64; }

/// The element next to `value` toward zero. `value` is not negative, and within the type's range.
uint64_t bitsOf(double value, DataType type);

}  // namespace weft::cli
