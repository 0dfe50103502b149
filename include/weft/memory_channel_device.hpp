#pragma once

#include <weft/device/memory_channel.hpp>
