#pragma once

#include <functional>
#include <mscclpp/core.hpp>
#include <weft/utils.hpp>

namespace mscclpp {

using weft::getHostName;
using weft::getIBDeviceCount;
using weft::getIBDeviceName;
using weft::getIBTransportByDeviceName;

/// Weft shares no memory through fabric handles, whatever the hardware can do.
inline bool isFabricMemHandleAvailable() { return false; }

namespace detail {

/// Mixes the hash of `value` into `seed`. The order of the values matters.
template <class T>
void hashCombine(size_t& seed, const T& value) {
  constexpr size_t kOddMultiplier = 0xd1342543de82ef95;
  seed = ((seed + 1) * kOddMultiplier) ^ std::hash<T>()(value);
  seed ^= seed >> 29U;
}

}  // namespace detail

}  // namespace mscclpp
