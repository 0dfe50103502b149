#pragma once

#include <mscclpp/fifo_device.hpp>
#include <mscclpp/semaphore_device.hpp>
#include <weft/port_channel_device.hpp>

namespace mscclpp {

using weft::BasePortChannelDeviceHandle;
using weft::MemoryId;
using weft::PortChannelDeviceHandle;
using weft::SemaphoreId;

}  // namespace mscclpp
