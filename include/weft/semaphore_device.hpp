#pragma once

#include <weft/device/wait.hpp>

namespace weft {

// Any number of threads may signal and wait on one semaphore. A wait returns false on a fault, and the host's next
// call on the connection throws it. A negative `maxSpinCount` lifts the time limit; other values change nothing.

namespace detail {

WEFT_DEVICE_INLINE void addSignal(Watch watch, uint64_t* outbound) {
  if (!isSilenced(watch)) addRelease(outbound, 1);  // Pairs with the acquire in the peer's wait or poll.
}

/// A device's own count of the signals that it sends over a link without native atomics.
struct SentSignals {
  uint64_t pending;  ///< The thread that raises it from 0 stores the count, for as long as others add to it.
  uint64_t total;    ///< A fault poisons this, instead of the peer's count.
};

/// One thread stores at a time, so the peer's count never falls.
WEFT_DEVICE_INLINE void storeSignal(uint64_t* outbound, SentSignals* sent) {
  // Releases this thread's writes to the thread that stores, whose release passes them on to the peer.
  if (passAddInDevice(&sent->pending, 1) != 0) return;
  for (uint64_t count = 1; count != 0; count = passAddInDevice(&sent->pending, -count) - count) {
    storeRelease(outbound, fetchAddInDevice(&sent->total, count) + count);
  }
}

}  // namespace detail

struct Host2DeviceSemaphoreDeviceHandle {
  /// Takes a signal if one has come. Like `wait`, it sees what the peer wrote before that signal.
  WEFT_DEVICE_INLINE bool poll() const {
    for (;;) {
      const uint64_t taken = loadExpectedInbound();
      if (!reaches(count<true>(), taken + 1)) return false;
      if (detail::replaceInDevice(expectedInboundToken, taken, taken + 1)) return true;
    }
  }

  WEFT_DEVICE_INLINE bool wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return take<true>(maxSpinCount);
  }

  /// Whether there is a fault, for loops around `poll`. A GPU asks the host, which takes a microsecond or two.
  WEFT_DEVICE_INLINE bool failed() const { return detail::readHostFlags(watch_); }

  /// How many signals have come. It sees what the peer wrote before them. A fault on the peer's GPU sets the top bit.
  WEFT_DEVICE_INLINE uint64_t loadInbound() const { return count<true>(); }
  /// How many signals have been taken.
  WEFT_DEVICE_INLINE uint64_t loadExpectedInbound() const { return detail::loadRelaxed(expectedInboundToken); }
  /// Takes a signal without waiting for it, and returns the count at which it has come.
  WEFT_DEVICE_INLINE uint64_t incExpectedInbound() const {
    return detail::fetchAddInDevice(expectedInboundToken, 1) + 1;
  }

  /// The signals that have come. Null where they may bypass a `ProxyService`, since no one word has them all then.
  uint64_t* inboundToken;
  uint64_t* expectedInboundToken;  ///< The signals that have been taken.
  /// Two counts of the signals that have come, one of which is `*inboundToken`. The host or a NIC raises the first, and
  /// devices the second: a host cannot add to a GPU's word without a kernel.
  uint64_t* inbound_;
  detail::Watch watch_;

 protected:
  /// The acquire pairs with the release in the peer's signal.
  template <bool kAcquire>
  WEFT_DEVICE_INLINE uint64_t count() const {
    return detail::loadSum<kAcquire>(inbound_);
  }

  /// A poisoned count is negative.
  WEFT_DEVICE_INLINE static bool reaches(uint64_t count, uint64_t wanted) {
    return static_cast<int64_t>(count) >= static_cast<int64_t>(wanted);
  }

  template <bool kAcquire>
  WEFT_DEVICE_INLINE bool take(int64_t maxSpinCount) const {
    const uint64_t wanted = incExpectedInbound();
    uint64_t seen = count<kAcquire>();
    // Waits that are all short would never hear of a fault that the host knows.
    if (__builtin_expect(wanted % 1024 == 0, 0) && failed()) return false;
    const auto arrived = [&] { return reaches(seen = count<kAcquire>(), wanted); };
    const auto stall = [&] { return detail::Stall{watch_, detail::Awaited::Signal, wanted, seen}; };
    return reaches(seen, wanted) || detail::waitUntil(arrived, stall, maxSpinCount);
  }
};

struct MemoryDevice2DeviceSemaphoreDeviceHandle : Host2DeviceSemaphoreDeviceHandle {
  /// Publishes this thread's earlier writes, and those of threads that it has joined. After a fault it does not count,
  /// so that no peer takes garbage for a result.
  WEFT_DEVICE_INLINE void signal() const {
    if (sent_ == nullptr) {
      detail::addSignal(watch_, outboundOfThread());
    } else if (!detail::isSilenced(watch_)) {
      detail::storeSignal(remoteInboundToken, sent_);
    }
  }

  /// The relaxed forms count like the others, and order no data.
  WEFT_DEVICE_INLINE void relaxedSignal() const {
    if (detail::isSilenced(watch_)) return;
    if (__builtin_expect(sent_ != nullptr, 0)) return detail::storeSignal(remoteInboundToken, sent_);
    detail::addRelaxed(remoteInboundToken, 1);
  }
  WEFT_DEVICE_INLINE bool relaxedWait(int64_t maxSpinCount = detail::kDefaultSpinCount) const {
    return take<false>(maxSpinCount);
  }

  WEFT_DEVICE_INLINE uint64_t loadInboundRelaxed() const { return count<false>(); }

  uint64_t* remoteInboundToken;  ///< The peer's `inboundToken`.
  detail::SentSignals* sent_;    ///< Null if the link has native atomics.

 private:
  /// `remoteInboundToken`, since `sent_` is null. If ptxas saw that all lanes have one address, it would first sum
  /// their signals, which costs each signal some 30 ns.
  WEFT_DEVICE_INLINE uint64_t* outboundOfThread() const {
#if WEFT_ON_NVIDIA
    return remoteInboundToken + threadIdx.x * reinterpret_cast<uintptr_t>(sent_);
#else
    return remoteInboundToken;
#endif
  }
};

}  // namespace weft
