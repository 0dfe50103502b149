#pragma once

#include <weft/device/packet.hpp>
