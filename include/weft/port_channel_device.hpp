#pragma once

#include <weft/device/port_channel.hpp>
