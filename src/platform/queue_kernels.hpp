#pragma once

#include "platform/work.hpp"

namespace weft::detail {

/// As many copies as fit a kernel's arguments.
struct CopyTable {
  static constexpr uint32_t kCapacity = 160;

  Copy copies[kCapacity];
  uint32_t blocksPerCopy;
};

/// Takes a `CopyTable`.
const void* gatherKernel();
/// Takes a `WordUpdate` and where to put its result, and runs as one thread.
const void* updateKernel();
/// Takes a word and its value, and runs as one thread.
const void* storeKernel();
#if WEFT_FOR_AMD
/// The same, and ends once the word has reached the value.
const void* holdKernel();
#else
/// Takes a `Copy`, and runs as one block.
const void* shortCopyKernel();
#endif

}  // namespace weft::detail
