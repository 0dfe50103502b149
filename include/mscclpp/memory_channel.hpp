#pragma once

#include <mscclpp/memory_channel_device.hpp>
#include <mscclpp/semaphore.hpp>
#include <weft/memory_channel.hpp>

namespace mscclpp {

using weft::BaseMemoryChannel;
using weft::MemoryChannel;

// The name of earlier releases.
using SmChannel = MemoryChannel;

}  // namespace mscclpp
