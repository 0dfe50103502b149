#pragma once

#include <weft/device_type.hpp>

#include "platform/gpu.hpp"

namespace weft::detail {

/// Replaces the defaults in `device` with the CPU or a numbered GPU, and throws if there is no such device.
Device resolve(Device device);

inline bool isGpu(const Device& device) { return device.type == DeviceType::GPU; }

/// What kind of memory `pointer` points to.
PointerInfo describePointer(const void* pointer);

}  // namespace weft::detail
