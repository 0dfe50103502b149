#pragma once

#include <weft/device/bare_wait.hpp>

namespace weft::detail {

// The condition may be host code or device code, and nvcc would warn of the side that is never run.
#if defined(__NVCC__)
#pragma nv_exec_check_disable
#endif
template <class Condition>
WEFT_DEVICE_INLINE bool evaluate(const Condition& condition) {
  return condition();
}

template <class Condition>
WEFT_DEVICE_INLINE bool pollWhile(Condition condition, uint32_t line, int64_t maxSpinCount) {
  const auto ready = [&] { return !detail::evaluate(condition); };
  return waitUntil(ready, [line] { return BareStall{BareWait::Condition, line, 0}; }, maxSpinCount);
}

}  // namespace weft::detail

/// Polls while `condition` holds, and yields true when it no longer does. It yields false on a fault, as bare_wait.hpp
/// describes. A negative `maxSpinCount` lifts the time limit; other values change nothing.
#define WEFT_POLL_WHILE(condition, maxSpinCount) \
  ::weft::detail::pollWhile([&] { return static_cast<bool>(condition); }, __LINE__, maxSpinCount)
