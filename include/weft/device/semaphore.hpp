#pragma once

// Any number of threads may signal and wait on one semaphore. A wait returns false on a fault, and the host's next
// call on the connection throws it. A negative `maxSpinCount` lifts the time limit; other values change nothing.

#include <weft/device/wait.hpp>

namespace weft {

namespace detail {

/// The side of a semaphore that waits. With `kTwoCounts`, the signals that have come are the sum of two words.
template <bool kTwoCounts>
struct SignalCounter {
  /// Takes a signal if one has come. Like `wait`, it sees what the peer wrote before that signal.
  WEFT_DEVICE_INLINE bool poll() const {
    for (;;) {
      const uint64_t taken = loadRelaxed(taken_);
      if (!reaches(acquireCount(), taken + 1)) return false;
      if (replaceInDevice(taken_, taken, taken + 1)) return true;
    }
  }

  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = kDefaultSpinCount) const { return take<true>(maxSpinCount); }

  uint64_t* inbound_;  ///< Signals that have come.
  uint64_t* taken_;    ///< Signals that waits have claimed.
  Watch watch_;

 protected:
  /// A jammed count is negative.
  WEFT_DEVICE_INLINE static bool reaches(uint64_t count, uint64_t wanted) {
    return static_cast<int64_t>(count) >= static_cast<int64_t>(wanted);
  }

  /// Pairs with the release in the peer's signal.
  WEFT_DEVICE_INLINE uint64_t acquireCount() const {
    return kTwoCounts ? loadSumAcquire(inbound_) : loadAcquire(inbound_);
  }

  template <bool kAcquire>
  WEFT_DEVICE_INLINE bool take(int64_t maxSpinCount) const {
    const uint64_t wanted = fetchAddInDevice(taken_, 1) + 1;
    uint64_t seen = 0;
    const auto arrived = [&] {
      seen = kAcquire ? acquireCount() : loadRelaxed(inbound_);
      return reaches(seen, wanted);
    };
    const auto stall = [&] { return Stall{watch_, Awaited::Signal, wanted, seen}; };
    return waitUntil(arrived, stall, maxSpinCount);
  }
};

}  // namespace detail

/// The host stores its count of signals in one word, and port channels that bypass the proxy add to the other.
struct Host2DeviceSemaphoreDeviceHandle : detail::SignalCounter<true> {};

struct MemoryDevice2DeviceSemaphoreDeviceHandle : detail::SignalCounter<false> {
  /// Publishes this thread's earlier writes, and those of threads that it has joined. After a fault it does not count,
  /// so that no peer takes garbage for a result.
  WEFT_DEVICE_INLINE void signal() const {
    if (!detail::isSilenced(watch_)) detail::addRelease(outbound_, 1);  // Pairs with the peer's `acquireCount`.
  }

  /// The relaxed forms count like the others, and order no data.
  WEFT_DEVICE_INLINE void relaxedSignal() const {
    if (!detail::isSilenced(watch_)) detail::addRelaxed(outbound_, 1);
  }
  WEFT_DEVICE_INLINE bool relaxedWait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return take<false>(maxSpinCount);
  }

  uint64_t* outbound_;  ///< The peer's `inbound_`.
};

}  // namespace weft
