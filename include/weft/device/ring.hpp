#pragma once

// A queue in host memory that any number of a device's threads fill, and one host thread empties.

#include <weft/device/wait.hpp>

namespace weft::detail {

/// A ring without its slots. The members have the names and types that `FifoDeviceHandle` shows.
struct RingCounters {
  /// Takes the next position, waits until its slot is free, and calls `fill(slot, position)`, which ends by releasing
  /// the slot to the host. Returns the position. After a fault it fills nothing.
  template <class Slot, class Fill>
  WEFT_DEVICE_INLINE uint64_t pushTo(Slot* const& slots, Fill fill, int64_t maxSpinCount) const {
    const uint64_t position = fetchAddInDevice(head, 1);
    if (watch.hasFault()) return position;
    const uint64_t needed = position < length() ? 0 : position - length() + 1;
    // Inside the loop, so that a lane with a free slot never waits for a neighbour that needs it filled.
    const auto filled = [&] { return hasPassed(needed) && (fill(slots[position % length()], position), true); };
    waitUntil(filled, [&] { return stall(needed); }, maxSpinCount);
    return position;
  }

  /// Whether the host is done with the first `count` positions.
  WEFT_DEVICE_INLINE bool hasPassed(uint64_t count) const {
    // Both acquires pair with the host's release of `tail`, the first by way of the store below. Racing threads may
    // leave an older count there, which costs only another poll.
    if (count == 0 || loadAcquire(tailCache) >= count) return true;
    const uint64_t seen = loadAcquire(tail);
    if (seen < count) return false;
    storeRelease(tailCache, seen);
    return true;
  }

  WEFT_DEVICE_INLINE bool await(uint64_t count, int64_t maxSpinCount) const {
    return waitUntil([&] { return hasPassed(count); }, [&] { return stall(count); }, maxSpinCount);
  }

  /// Counts at least the pushes that happen before the call.
  WEFT_DEVICE_INLINE uint64_t pushed() const { return loadRelaxed(head); }

  WEFT_DEVICE_INLINE uint64_t length() const { return static_cast<uint32_t>(size); }

  uint64_t* tail;  ///< Counts the pops.
  // These two are in the device's own memory, which a GPU reads far sooner than the host's.
  uint64_t* head;       ///< Counts the pushes.
  uint64_t* tailCache;  ///< The device's latest copy of `*tail`.
  int size;
  Watch watch;

 private:
  WEFT_DEVICE_INLINE Stall stall(uint64_t count) const { return {watch, Awaited::Proxy, count, loadRelaxed(tail)}; }
};

template <class Slot>
struct RingHandle : RingCounters {
  template <class Fill>
  WEFT_DEVICE_INLINE uint64_t push(Fill fill, int64_t maxSpinCount) const {
    return pushTo(slots, fill, maxSpinCount);
  }

  Slot* slots;
};

}  // namespace weft::detail
