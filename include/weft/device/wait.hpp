#pragma once

// The one way in which device code waits.

#include <weft/device/backoff.hpp>
#include <weft/device/fault.hpp>
#include <weft/device/kernel_file.hpp>

namespace weft::detail {

/// The default of the `maxSpinCount` arguments. Only their sign matters: waits are bounded by the clock.
inline constexpr int64_t kDefaultSpinCount = 100'000'000;
inline constexpr int64_t kDefaultTimeoutNanoseconds = 600'000'000'000;
/// Stores that a peer made before it exited may still be in flight.
inline constexpr int64_t kPartingNanoseconds = 250'000'000;

/// What a wait is still waiting for.
struct Stall {
  Watch watch;
  Awaited awaited;
  uint64_t expected;
  uint64_t seen;
};

inline constexpr int64_t kNotStarted = 0;
inline constexpr int64_t kGiveUp = -1;
/// Some seventy years, which can still be added to the clock.
inline constexpr int64_t kNoLimit = int64_t{1} << 61U;

WEFT_DEVICE_INLINE uint64_t queryIn(uint64_t hostFlags) { return hostFlags / PeerStatus::kQueryUnit; }

WEFT_DEVICE_INLINE void reportWait(Stall stall, int64_t nanoseconds, uint64_t query) {
  constexpr int64_t kWorthTelling = 10'000'000;
  WaitReport& report = stall.watch.peer->reports[stall.awaited == Awaited::Call || stall.awaited == Awaited::Transfer];
  // Thousands of threads may be here, and each store crosses the bus.
  const uint64_t known = loadRelaxed(&report.query) == query ? loadRelaxed(&report.nanoseconds) : 0;
  if (nanoseconds < static_cast<int64_t>(known) + kWorthTelling) return;
  storeRelaxed(&report.nanoseconds, nanoseconds);
  storeRelaxed(&report.awaited, static_cast<uint64_t>(stall.awaited));
  storeRelaxed(&report.expected, stall.expected);
  storeRelaxed(&report.seen, stall.seen);
  storeRelease(&report.query, query);  // Pairs with `FaultDomain::waitsSince`.
}

WEFT_DEVICE_INLINE int64_t limitOf(Watch watch, bool limited) {
  return limited ? static_cast<int64_t>(loadRelaxed(&watch.peer->timeoutNanoseconds)) : kNoLimit;
}

/// Returns the time from which the wait counts, or `kGiveUp` after recording why. Once the peer has left, that is moved
/// back so far that the limit is near.
WEFT_DEVICE_COLD int64_t reviewWait(Stall stall, int64_t start, uint32_t polls, bool limited) {
  const Watch watch = stall.watch;
  if (loadRelaxed(watch.faulted) != 0) {
    fence();  // Pairs with the last in `poisonCounters`, and drops this block's cached copy, for `hasFault`.
    if (start == kNotStarted) return kGiveUp;
    reportWait(stall, nowNanoseconds() - start, WaitReport::kLastWords);
    return kGiveUp;
  }
  if (!isTurnToAskHost(polls)) return start;
#if !WEFT_ON_GPU
  if (whileWaiting != nullptr) whileWaiting();
#endif

  const uint64_t hostFlags = loadRelaxed(&watch.peer->hostFlags);
  const int64_t now = nowNanoseconds();
  const bool left = (hostFlags & PeerStatus::kLeft) != 0 && stall.awaited != Awaited::Context;  // That needs no peer.
  const int64_t limit = limitOf(watch, limited);
  if (start == kNotStarted) start = now;
  if (queryIn(hostFlags) != 0) reportWait(stall, now - start, queryIn(hostFlags));
  if (left) start = smaller(start, now + kPartingNanoseconds - limit);

  FaultCause cause = FaultCause::Stopped;
  if ((hostFlags & PeerStatus::kStopped) == 0) {
    if (now - start < limit) return start;
    cause = left ? FaultCause::PeerLeft : FaultCause::TimedOut;
  }
  recordFault(watch, cause, stall.awaited, stall.expected, stall.seen);
  return kGiveUp;
}

/// Polls `ready()` until it holds, or returns false on a fault. `stall()` describes the latest poll, and is called
/// only now and then: it gives a `Stall`, or where there is no handle the `BareStall` of bare_wait.hpp.
template <class Ready, class Describe>
WEFT_DEVICE_INLINE bool waitUntil(Ready ready, Describe stall, int64_t maxSpinCount = kDefaultSpinCount) {
  int64_t start = kNotStarted;
#if WEFT_ON_AMD
  // A wavefront's lanes run in lockstep, so what one does on its way out of a loop waits until all have left. Here they
  // leave together, which keeps all of `ready()` inside: a neighbour may be waiting for what it does.
  bool isReady = false;
  WEFT_NO_UNROLL
  for (uint64_t polls = 1;; ++polls) {
    if (!isReady && start != kGiveUp) {
      isReady = ready();
      if (!isReady && rest(polls)) start = reviewWait(stall(), start, polls, maxSpinCount >= 0);
    }
    if (__ballot(!isReady && start != kGiveUp) == 0) return isReady;
  }
#else
  WEFT_NO_UNROLL
  for (uint64_t polls = 1;; ++polls) {
    if (ready()) return true;
    if (__builtin_expect(!rest(polls), 1)) continue;
    start = reviewWait(stall(), start, polls, maxSpinCount >= 0);
    if (start == kGiveUp) return false;
  }
#endif
}

}  // namespace weft::detail
