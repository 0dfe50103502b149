#pragma once

#include <mscclpp/copy_device.hpp>
#include <mscclpp/semaphore_device.hpp>
#include <weft/memory_channel_device.hpp>

namespace mscclpp {

using weft::BaseMemoryChannelDeviceHandle;
using weft::MemoryChannelDeviceHandle;

// The name of earlier releases.
using SmChannelDeviceHandle = MemoryChannelDeviceHandle;

}  // namespace mscclpp
