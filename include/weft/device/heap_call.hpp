#pragma once

#include <weft/device/target.hpp>

namespace weft::detail {

/// What tells a heap team's calls apart.
struct HeapCall {
  enum class Kind : uint8_t { Sync, Barrier, Broadcast, AllGather, AllToAll, AllToAllV, AllReduce, ReduceScatter };

  /// A reduction's types that are no `DataType`.
  static constexpr uint32_t kInt16 = 14;
  static constexpr uint32_t kUInt16 = 15;
  static constexpr uint32_t kTypes = 16;

  Kind kind;
  uint32_t detail;  ///< The root, or the operation times `kTypes` plus the type.
  uint64_t bytes;   ///< For each member.

  /// It leaves the top two bits for a header's flag.
  WEFT_DEVICE_INLINE uint64_t signature() const {
    return static_cast<uint64_t>(kind) << 59U | uint64_t{detail % (1U << 14U)} << 45U | bytes % (uint64_t{1} << 45U);
  }
  static HeapCall of(uint64_t signature) {
    return {static_cast<Kind>(signature >> 59U & 7U), static_cast<uint32_t>(signature >> 45U) % (1U << 14U),
            signature % (uint64_t{1} << 45U)};
  }
};

}  // namespace weft::detail
