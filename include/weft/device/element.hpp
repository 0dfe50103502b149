#pragma once

// Apart from copy.hpp, because within namespace weft these names hide the system calls.

#include <weft/device/target.hpp>

namespace weft {

/// One element of an array of `T`, which may be a peer's mapped memory.
template <class T>
WEFT_DEVICE_INLINE T read(const void* array, uint64_t index) {
  return static_cast<const T*>(array)[index];
}

template <class T>
WEFT_DEVICE_INLINE void write(void* array, uint64_t index, const T& value) {
  static_cast<T*>(array)[index] = value;
}

}  // namespace weft
