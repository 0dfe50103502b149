#pragma once

// What a GPU's queue, or the CPU in its place, can be asked to do.

#include <weft/device/word.hpp>

namespace weft::detail {

struct Copy {
  char* to;
  const char* from;
  uint64_t bytes;
};

}  // namespace weft::detail
