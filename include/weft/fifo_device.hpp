#pragma once

#include <weft/device/fifo.hpp>
