#pragma once

#include <mscclpp/version.hpp>
#include <weft/numa.hpp>

namespace mscclpp {

using weft::getDeviceNumaNode;
using weft::numaBind;

}  // namespace mscclpp
