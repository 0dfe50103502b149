#pragma once

#include <mscclpp/core.hpp>
#include <mscclpp/semaphore_device.hpp>
#include <weft/semaphore.hpp>

namespace mscclpp {

using weft::Host2DeviceSemaphore;
using weft::Host2HostSemaphore;
using weft::MemoryDevice2DeviceSemaphore;

// The name of earlier releases.
using SmDevice2DeviceSemaphore = MemoryDevice2DeviceSemaphore;

}  // namespace mscclpp
