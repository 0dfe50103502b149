#pragma once

#include <mscclpp/fifo.hpp>
#include <weft/proxy.hpp>

namespace mscclpp {

using weft::Proxy;
using weft::ProxyHandler;
using weft::ProxyHandlerResult;

}  // namespace mscclpp
