#pragma once

#include <mscclpp/atomic_device.hpp>
#include <mscclpp/poll_device.hpp>
#include <weft/concurrency_device.hpp>

namespace mscclpp {

using weft::DeviceSemaphore;
using weft::DeviceSyncer;

}  // namespace mscclpp
