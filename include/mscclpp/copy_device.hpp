#pragma once

#include <mscclpp/packet_device.hpp>
#include <weft/copy_device.hpp>

namespace mscclpp {

using weft::copy;
using weft::copyFromPackets;
using weft::copyToPackets;
using weft::read;
using weft::write;

}  // namespace mscclpp
