#pragma once

// What a GPU's queue, or the CPU in its place, can be asked to do.

#include <weft/device/target.hpp>

namespace weft::detail {

struct Copy {
  char* to;
  const char* from;
  uint64_t bytes;
};

/// A fetch-and-add, or a compare-and-swap.
struct WordUpdate {
  uint64_t* word;
  uint64_t value;
  uint64_t expected;
  bool compares;

  /// Returns what the word held.
  WEFT_DEVICE_INLINE uint64_t apply() const {
#if WEFT_ON_NVIDIA
    auto* target = reinterpret_cast<unsigned long long*>(word);
    return compares ? atomicCAS_system(target, expected, value) : atomicAdd_system(target, value);
#else
    if (!compares) return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
    uint64_t held = expected;
    __atomic_compare_exchange_n(word, &held, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    return held;
#endif
  }
};

}  // namespace weft::detail
