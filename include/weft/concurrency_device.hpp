#pragma once

#include <weft/device/atomic_access.hpp>
#include <weft/device/bare_wait.hpp>
#include <weft/device/warp.hpp>

namespace weft {

// Synchronises the threads of one device. Both classes start from zeroed memory, such as a `__device__` variable or
// `{}`. A wait returns false on a fault, as bare_wait.hpp describes. A negative `maxSpinCount` lifts the time limit;
// other values change nothing.

/// A barrier across thread blocks, which must all be resident. Their number may change from round to round, but a block
/// that skipped one must not arrive before that round is over.
class DeviceSyncer {
 public:
  /// For programs that name MSCCL++'s constant. This barrier needs only one word.
  static constexpr unsigned NumCounters = 3;

  /// Every thread of `blocks` blocks calls it, and then sees what the others wrote before. Once a round has timed out
  /// its count is lost, so all calls fail at once until the object is zeroed again.
  WEFT_DEVICE_INLINE bool sync(int blocks, int64_t maxSpinCount = detail::kDefaultSpinCount) {
#if WEFT_ON_GPU
    __syncthreads();
    if (blocks <= 1) return true;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    return detail::allInBlock(!leads || arriveAndWait(blocks, maxSpinCount));
#else
    return blocks <= 1 || arriveAndWait(blocks, maxSpinCount);
#endif
  }

 private:
  // The fields of `state_`, from the low bit. One word lets the last block clear the count and end the round at once.
  static constexpr uint64_t kBroken = 1;
  static constexpr uint64_t kArrival = 2;
  static constexpr uint64_t kRound = uint64_t{1} << 32U;

  WEFT_DEVICE_INLINE static uint32_t arrivals(uint64_t state) { return state % kRound / kArrival; }

  WEFT_DEVICE_INLINE bool arriveAndWait(uint32_t blocks, int64_t maxSpinCount) {
    // Releases this block's writes. Every change of the word is a read-modify-write, so whoever acquires a later
    // value sees them: the last block here, and the others in their poll.
    const uint64_t before = atomicFetchAdd<uint64_t, scopeDevice>(&state_, kArrival, memoryOrderAcqRel);
    if ((before & kBroken) != 0) {
      detail::recordBareFault({detail::BareWait::BrokenSyncer, blocks, arrivals(before)});
      return false;
    }
    if (arrivals(before) + 1 == blocks) {
      atomicFetchAdd<uint64_t, scopeDevice>(&state_, kRound - blocks * kArrival, memoryOrderRelaxed);
      return true;
    }

    uint64_t seen = before;
    const auto passed = [&] { return seen / kRound != before / kRound; };
    const auto ended = [&] {
      seen = atomicLoad<uint64_t, scopeDevice>(&state_, memoryOrderAcquire);
      return passed() || (seen & kBroken) != 0;
    };
    const auto stall = [&] { return detail::BareStall{detail::BareWait::Blocks, blocks, arrivals(seen)}; };
    if (detail::waitUntil(ended, stall, maxSpinCount)) return passed();
    while (!atomicCompareExchange<uint64_t, scopeDevice>(&state_, seen, seen | kBroken, memoryOrderRelaxed)) {
    }
    return false;
  }

  uint64_t state_;
};

/// A counting semaphore. A thread that acquires it sees what was written before the earlier releases.
class DeviceSemaphore {
 public:
  DeviceSemaphore() = default;
  WEFT_DEVICE_INLINE constexpr DeviceSemaphore(int initial) : permits_(initial) {}

  WEFT_DEVICE_INLINE void set(int permits) {
    atomicStore<int, scopeDevice>(&permits_, permits, memoryOrderRelease);  // Pairs with `acquire`.
  }

  /// Waits for a permit and takes it. A wait that times out takes none.
  WEFT_DEVICE_INLINE bool acquire(int64_t maxSpinCount = detail::kDefaultSpinCount) {
    const auto taken = [&] {
      int seen = atomicLoad<int, scopeDevice>(&permits_, memoryOrderRelaxed);
      // Pairs with `set` and `release`.
      return seen > 0 && atomicCompareExchange<int, scopeDevice>(&permits_, seen, seen - 1, memoryOrderAcquire);
    };
    const auto stall = [] { return detail::BareStall{detail::BareWait::Permit, 1, 0}; };
    return detail::waitUntil(taken, stall, maxSpinCount);
  }

  WEFT_DEVICE_INLINE void release() {
    atomicFetchAdd<int, scopeDevice>(&permits_, 1, memoryOrderRelease);  // Pairs with `acquire`.
  }

 private:
  int permits_;
};

}  // namespace weft
