#pragma once

#include <cstddef>
#include <mscclpp/fifo_device.hpp>
#include <weft/fifo.hpp>

namespace mscclpp {

inline constexpr size_t DEFAULT_FIFO_SIZE = weft::DEFAULT_FIFO_SIZE;

using weft::Fifo;

}  // namespace mscclpp
