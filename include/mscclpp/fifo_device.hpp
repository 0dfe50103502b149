#pragma once

#include <mscclpp/atomic_device.hpp>
#include <mscclpp/poll_device.hpp>
#include <weft/fifo_device.hpp>

namespace mscclpp {

using weft::FifoDeviceHandle;
using weft::ProxyTrigger;
using weft::TriggerBitsFifoReserved;
using weft::TriggerBitsMemoryId;
using weft::TriggerBitsOffset;
using weft::TriggerBitsSemaphoreId;
using weft::TriggerBitsSize;
using weft::TriggerBitsType;
using weft::TriggerData;
using weft::TriggerFlag;
using weft::TriggerSync;
using weft::TriggerType;

}  // namespace mscclpp
