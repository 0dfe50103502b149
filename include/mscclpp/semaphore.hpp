#pragma once

#include <mscclpp/core.hpp>
#include <mscclpp/semaphore_device.hpp>
#include <weft/semaphore.hpp>

// Programs count on this header for the GPU's utilities, but it also serves those that have no toolkit.
#if WEFT_FOR_AMD ? __has_include(<hip/hip_runtime.h>) : __has_include(<cuda_runtime.h>)
#include <mscclpp/gpu_utils.hpp>
#endif

namespace mscclpp {

using weft::Host2DeviceSemaphore;
using weft::Host2HostSemaphore;
using weft::MemoryDevice2DeviceSemaphore;

// The name of earlier releases.
using SmDevice2DeviceSemaphore = MemoryDevice2DeviceSemaphore;

}  // namespace mscclpp
