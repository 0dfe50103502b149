#pragma once

#include <mscclpp/assert_device.hpp>
#include <weft/poll_device.hpp>

#define POLL_MAYBE_JAILBREAK WEFT_POLL_WHILE
