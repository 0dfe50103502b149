#pragma once

#include <mscclpp/port_channel_device.hpp>
#include <mscclpp/proxy.hpp>
#include <mscclpp/semaphore.hpp>
#include <weft/port_channel.hpp>

namespace mscclpp {

using weft::BasePortChannel;
using weft::BaseProxyService;
using weft::PortChannel;
using weft::ProxyService;

// The names of earlier releases.
using BaseProxyChannel = BasePortChannel;
using ProxyChannel = PortChannel;

}  // namespace mscclpp
