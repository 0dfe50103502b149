#pragma once

#include <mscclpp/atomic_device.hpp>
#include <mscclpp/poll_device.hpp>
#include <weft/packet_device.hpp>

namespace mscclpp {

using weft::LL16Packet;
using weft::LL8Packet;
using weft::LLPacket;

}  // namespace mscclpp
