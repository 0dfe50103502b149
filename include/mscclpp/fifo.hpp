#pragma once

#include <mscclpp/fifo_device.hpp>
#include <weft/fifo.hpp>

namespace mscclpp {

using weft::DEFAULT_FIFO_SIZE;
using weft::Fifo;

}  // namespace mscclpp
