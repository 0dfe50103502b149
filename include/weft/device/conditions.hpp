#pragma once

#include <cstddef>
#include <weft/device/word.hpp>

namespace weft {

/// How a value in memory must compare with a given one.
enum class Comparison { Equal, NotEqual, Greater, GreaterOrEqual, Less, LessOrEqual };

namespace detail {

template <class T>
struct Identity {
  using Type = T;
};

/// An argument that takes no part in deducing `T`.
template <class T>
using Given = typename Identity<T>::Type;

/// If it holds, this thread sees what the writer of `seen` had ordered before it.
template <class T>
WEFT_DEVICE_INLINE bool holds(const T* value, Comparison comparison, T wanted, T& seen) {
  constexpr bool kAcquires = sizeof(T) == sizeof(uint64_t);
  seen = kAcquires ? valueOf<T>(loadAcquire(reinterpret_cast<const uint64_t*>(value))) : loadValue<T>(value);
  const bool isMet = comparison == Comparison::Equal            ? seen == wanted
                     : comparison == Comparison::NotEqual       ? seen != wanted
                     : comparison == Comparison::Greater        ? seen > wanted
                     : comparison == Comparison::GreaterOrEqual ? seen >= wanted
                     : comparison == Comparison::Less           ? seen < wanted
                                                                : seen <= wanted;
  if (WEFT_ON_GPU && !kAcquires && isMet) orderingFence();
  return isMet;
}

}  // namespace detail

/// One condition for each of `count` values.
template <class T>
struct Conditions {
  const T* values;
  size_t count;
  Comparison comparison;
  T wanted;
  const T* eachWanted = nullptr;  ///< Instead of `wanted`, unless it is null.
  const int* leftOut = nullptr;   ///< Unless it is null, an entry other than 0 takes its value out of the set.

  WEFT_DEVICE_INLINE bool has(size_t index) const { return leftOut == nullptr || leftOut[index] == 0; }
  WEFT_DEVICE_INLINE bool holdsAt(size_t index) const {
    T seen;
    return detail::holds(values + index, comparison, eachWanted != nullptr ? eachWanted[index] : wanted, seen);
  }
};

/// What is returned instead of an index, if there is none.
inline constexpr size_t kNoIndex = ~size_t{0};

}  // namespace weft
