#pragma once

#include <mscclpp/atomic_device.hpp>
#include <mscclpp/poll_device.hpp>
#include <weft/semaphore_device.hpp>

namespace mscclpp {

using weft::Host2DeviceSemaphoreDeviceHandle;
using weft::MemoryDevice2DeviceSemaphoreDeviceHandle;

// The name of earlier releases.
using SmDevice2DeviceSemaphoreDeviceHandle = MemoryDevice2DeviceSemaphoreDeviceHandle;

}  // namespace mscclpp
