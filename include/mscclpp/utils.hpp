#pragma once

#include <mscclpp/core.hpp>
#include <weft/utils.hpp>

namespace mscclpp {

using weft::getHostName;
using weft::getIBDeviceCount;
using weft::getIBDeviceName;
using weft::getIBTransportByDeviceName;

}  // namespace mscclpp
