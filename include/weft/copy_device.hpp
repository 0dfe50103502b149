#pragma once

#include <weft/device/copy.hpp>
#include <weft/device/element.hpp>
#include <weft/device/packet_copy.hpp>
