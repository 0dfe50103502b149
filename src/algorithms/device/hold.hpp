#pragma once

#include "algorithms/device/block.hpp"

namespace weft::detail {

/// Keeps a kernel that has failed, and so its stream, from ending until the host releases it. See `StreamHold`.
WEFT_DEVICE_INLINE void holdStream([[maybe_unused]] const TeamView& team) {
#if WEFT_ON_GPU
  constexpr int64_t kPollNanoseconds = 100'000;  // Each poll crosses the bus.
  if (team.hold == nullptr || !Block::isLeader()) return;
  storeRelaxed(&team.hold->isHolding, 1);
  while (loadRelaxed(&team.hold->isReleased) == 0) {
    for (const int64_t next = nowNanoseconds() + kPollNanoseconds; nowNanoseconds() < next;) {
    }
  }
#endif
}

}  // namespace weft::detail
