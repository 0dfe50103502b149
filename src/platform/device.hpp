#pragma once

#include <span>
#include <weft/device_type.hpp>

#include "platform/gpu.hpp"

namespace weft::detail {

/// Replaces the defaults in `device` with the CPU or a numbered GPU, and throws if there is no such device.
Device resolve(Device device);

inline bool isGpu(const Device& device) { return device.type == DeviceType::GPU; }

/// What kind of memory `pointer` points to.
PointerInfo describePointer(const void* pointer);

// Small copies between the host and a resolved device, for set-up. They wait, but not for running kernels.

void copyWith(Device device, void* to, const void* from, size_t bytes);
void fillWithZeros(Device device, void* to, size_t bytes);
/// Releases a word of the device, behind earlier copies.
void publishToDevice(Device device, uint64_t* word, uint64_t value);

template <class T>
void copyToDevice(Device device, T* to, const T& value) {
  copyWith(device, to, &value, sizeof value);
}

}  // namespace weft::detail
