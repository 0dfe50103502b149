#pragma once

// Small copies between the host and a resolved device, for set-up. They wait, but not for running kernels.

#include <span>
#include <weft/device_type.hpp>

namespace weft::detail {

void copyWith(Device device, void* to, const void* from, size_t bytes);
void fillWithZeros(Device device, void* to, size_t bytes);
/// Releases a word of the device, behind earlier copies.
void publishToDevice(Device device, uint64_t* word, uint64_t value);

template <class T>
void copyToDevice(Device device, T* to, const T& value) {
  copyWith(device, to, &value, sizeof value);
}

}  // namespace weft::detail
