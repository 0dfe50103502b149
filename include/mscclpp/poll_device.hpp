#pragma once

#include <mscclpp/assert_device.hpp>
#include <weft/poll_device.hpp>

// Programs write these with and without a semicolon, so they are statements. `WEFT_POLL_WHILE` gives a result.
#define POLL_MAYBE_JAILBREAK(condition, maxSpinCount) WEFT_POLL_WHILE(condition, maxSpinCount);
/// Ends once the first or the second no longer holds.
#define OR_POLL_MAYBE_JAILBREAK(first, second, maxSpinCount) WEFT_POLL_WHILE((first) && (second), maxSpinCount);
