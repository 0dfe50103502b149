#pragma once

#include <weft/device/wait.hpp>

namespace weft::detail {

template <class Ready>
WEFT_DEVICE_INLINE bool pollUntil(Ready ready, uint32_t line, int64_t maxSpinCount) {
  return waitUntil<false>(ready, [line] { return BareStall{BareWait::Condition, line, 0}; }, maxSpinCount);
}

}  // namespace weft::detail

/// Polls while `condition` holds, and yields true when it no longer does. After 600 s it prints a line and yields
/// false. A negative `maxSpinCount` lifts that limit; other values change nothing.
#define WEFT_POLL_WHILE(condition, maxSpinCount) \
  ::weft::detail::pollUntil([&] { return !(condition); }, __LINE__, maxSpinCount)
