#pragma once

// Any number of threads may signal and wait on one semaphore. A wait returns false on a fault, and the host's next
// call on the connection throws it. A negative `maxSpinCount` lifts the time limit; other values change nothing.

#include <weft/device/wait.hpp>

namespace weft {

struct Host2DeviceSemaphoreDeviceHandle {
  /// Takes a signal if one has come. Like `wait`, it sees what the peer wrote before that signal.
  WEFT_DEVICE_INLINE bool poll() const {
    for (;;) {
      const uint64_t taken = detail::loadRelaxed(taken_);
      if (detail::loadAcquire(inbound_) <= taken) return false;  // Pairs with the release in the peer's signal.
      if (detail::replaceInDevice(taken_, taken, taken + 1)) return true;
    }
  }

  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return take<true>(maxSpinCount);
  }

  uint64_t* inbound_;  ///< Signals that have come.
  uint64_t* taken_;    ///< Signals that waits have claimed.
  detail::Watch watch_;

 protected:
  template <bool kAcquire>
  WEFT_DEVICE_INLINE bool take(int64_t maxSpinCount) const {
    const uint64_t wanted = detail::fetchAddInDevice(taken_, 1) + 1;
    uint64_t seen = 0;
    const auto arrived = [&] {
      seen = kAcquire ? detail::loadAcquire(inbound_) : detail::loadRelaxed(inbound_);
      return seen >= wanted;
    };
    const auto stall = [&] { return detail::Stall{watch_, detail::Awaited::Signal, wanted, seen}; };
    return detail::waitUntil(arrived, stall, maxSpinCount);
  }
};

struct MemoryDevice2DeviceSemaphoreDeviceHandle : Host2DeviceSemaphoreDeviceHandle {
  /// Publishes this thread's earlier writes, and those of threads that it has joined. Does nothing after a fault, so
  /// that no peer takes garbage for a result.
  WEFT_DEVICE_INLINE void signal() const {
    detail::addReleaseUnless(watch_.faulted, outbound_, 1);  // Pairs with the acquire in the peer's wait or poll.
  }

  /// The relaxed forms count like the others, and order no data.
  WEFT_DEVICE_INLINE void relaxedSignal() const {
    if (!watch_.hasFault()) detail::addRelaxed(outbound_, 1);
  }
  WEFT_DEVICE_INLINE bool relaxedWait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return take<false>(maxSpinCount);
  }

  uint64_t* outbound_;  ///< The peer's `inbound_`.
};

}  // namespace weft
