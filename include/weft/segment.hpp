#pragma once

#include <cstdint>

namespace weft {

/// One stretch of a transfer.
struct Segment {
  uint64_t dstOffset;
  uint64_t srcOffset;
  uint64_t size;
};

}  // namespace weft
