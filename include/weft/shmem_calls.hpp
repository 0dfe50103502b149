#pragma once

// What the calls in <weft/shmem_table.h> use to turn OpenSHMEM's arguments into the heap's.

#include <weft/shmem_table.h>

#include <weft/device/symmetric_heap.hpp>

namespace weft::detail::shmem {

using weft::AtomicOp;
using weft::Callers;
using weft::Comparison;

/// Transfers of all types of one size share their code.
template <size_t kBytes>
struct Element {
  char bytes[kBytes];
};

template <class T>
WEFT_DEVICE_INLINE T* as(void* pointer) {
  return static_cast<T*>(pointer);
}

template <class T>
WEFT_DEVICE_INLINE const T* as(const void* pointer) {
  return static_cast<const T*>(pointer);
}

// The interfaces' constants have the values of these enumerators. The heap refuses any other.

WEFT_DEVICE_INLINE Comparison comparison(int cmp) { return static_cast<Comparison>(cmp); }
WEFT_DEVICE_INLINE SignalOp signalOp(int op) { return static_cast<SignalOp>(op); }

template <class T, class Wanted>
WEFT_DEVICE_INLINE Conditions<T> conditions(const T* values, size_t count, const int* status, int cmp, Wanted wanted) {
  if constexpr (std::is_pointer_v<Wanted>) {
    return {values, count, comparison(cmp), {}, wanted, status};
  } else {
    return {values, count, comparison(cmp), wanted, nullptr, status};
  }
}

/// `value >> Into<T>{pointer}` stores the value.
template <class T>
struct Into {
  T* pointer;
};

template <class T>
WEFT_DEVICE_INLINE void operator>>(T value, Into<T> place) {
  *place.pointer = value;
}

}  // namespace weft::detail::shmem
