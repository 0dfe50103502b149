#pragma once

#include <cstdint>

namespace weft::detail {

/// Which memory a NIC's writes go to: the host's, or a GPU's by its number. Only those to one place keep their order.
using MemoryPlace = int32_t;
inline constexpr MemoryPlace kHostMemory = -1;

/// How a NIC reaches a memory.
struct MemoryKey {
  enum class Reach : uint32_t {
    Whole,
    ReadOnly,
    None,  ///< Its bytes must be staged.
    Gone,  ///< It was a semaphore, which no longer needs signals.
  };

  uint64_t address = 0;
  uint32_t local = 0;
  uint32_t remote = 0;
  MemoryPlace place = kHostMemory;
  Reach reach = Reach::None;
};

}  // namespace weft::detail
