#pragma once

// Waits that have no handle, such as a bare packet's `read`. They belong to no communicator, so a timeout in one is a
// fault of all communicators and teams of the process. It ends early once all of those have failed.

#include <cstdio>
#include <weft/device/wait.hpp>

namespace weft::detail {

enum class BareWait : uint32_t { Packet, Blocks, BrokenSyncer, Permit, BulkBarrier, Condition };

/// What such a wait is still waiting for.
struct BareStall {
  BareWait awaited;
  uint32_t expected;
  uint32_t seen;
};

/// The status that the host shares with one device's bare waits, in host memory.
struct BareWaitStatus {
  uint64_t timeoutNanoseconds;  ///< 0 while the process has no object that could report a fault.
  uint64_t stopped;             ///< 1 while every communicator and team has failed.
  uint64_t givenUp;             ///< 1 plus the `BareWait` of a wait that gave up. Released after its details.
  /// `expected` and `seen` of each kind of wait, so that threads that time out together do not mix values.
  uint64_t details[static_cast<uint32_t>(BareWait::Condition) + 1];
  void (*notifyHost)();  ///< For CPU threads.
};

/// Weak, like the functions of kernel_file.hpp.
__attribute__((weak)) WEFT_API BareWaitStatus* bareWaitStatusOfCpu();

/// Null if this file of kernels is not registered with the library.
WEFT_DEVICE_INLINE BareWaitStatus* findBareWaitStatus() {
#if !WEFT_ON_GPU
  return bareWaitStatusOfCpu != nullptr ? bareWaitStatusOfCpu() : nullptr;
#elif defined(WEFT_LIBRARY_KERNELS)
  return nullptr;
#else
  return reinterpret_cast<BareWaitStatus*>(loadRelaxed(&bareWaitStatusOfFile));  // NOLINT(performance-no-int-to-ptr)
#endif
}

WEFT_DEVICE_INLINE void printStall(BareStall stall) {
  if (stall.awaited == BareWait::Packet) {
    printf("weft: gave up on a packet with flag %u; it still has flag %u\n", stall.expected, stall.seen);
  } else if (stall.awaited == BareWait::Blocks || stall.awaited == BareWait::BrokenSyncer) {
    printf("weft: gave up on a DeviceSyncer, which %u of %u blocks reached; are they all resident?\n", stall.seen,
           stall.expected);
  } else if (stall.awaited == BareWait::Permit) {
    printf("weft: gave up on a DeviceSemaphore that nobody released\n");
  } else if (stall.awaited == BareWait::BulkBarrier) {
    printf("weft: gave up on phase %u of a BulkBarrier\n", stall.expected);
  } else {
    printf("weft: gave up on the polling loop in line %u\n", stall.expected);
  }
}

/// Reports to the host that a wait has timed out.
WEFT_DEVICE_COLD void recordBareFault(BareStall stall) {
  BareWaitStatus* status = findBareWaitStatus();
  if (status == nullptr || loadAcquire(&status->timeoutNanoseconds) == 0) {  // Pairs with `BareWaits::configure`.
    static uint64_t printed = 0;
    if (exchangeInDevice(&printed, 1) == 0) printStall(stall);
    // The process may have communicators that cannot hear of this, and their `check` would pass a wrong result.
    if (WEFT_ON_GPU && status == nullptr) trap();
    return;
  }
  if (loadRelaxed(&status->givenUp) != 0) return;
  const auto kind = static_cast<uint32_t>(stall.awaited);
  storeRelaxed(&status->details[kind], uint64_t{stall.expected} << 32U | stall.seen);
  storeRelease(&status->givenUp, kind + 1);  // Pairs with `BareWaits::fault`.
#if WEFT_ON_GPU
  awaitLog(&status->stopped, 1);
#else
  status->notifyHost();
#endif
}

/// Returns the wait's deadline, which may have come nearer, or `kGiveUp` after recording why.
WEFT_DEVICE_COLD int64_t reviewWait(BareStall stall, int64_t deadline, uint32_t polls, bool limited) {
  constexpr int64_t kAfterFault = 1;  // This bit of the deadline says that the wait has seen a fault.
  // After a fault a kernel may have thousands of waits left, so they then ask the host sooner.
  static uint64_t hasGivenUp = 0;
  if (!isTurnToAskHost(polls) && loadRelaxed(&hasGivenUp) == 0) return deadline;

  const BareWaitStatus* status = findBareWaitStatus();
  const auto limit = static_cast<int64_t>(status != nullptr ? loadRelaxed(&status->timeoutNanoseconds) : 0);
  const int64_t now = nowNanoseconds();
  if (deadline == kNotStarted) {
    const int64_t usual = limit != 0 ? limit : kDefaultTimeoutNanoseconds;
    deadline = (now + (limited ? usual : kNoLimit)) & ~kAfterFault;
  }
  const bool isLater = limit != 0 && loadRelaxed(&status->givenUp) != 0;
  const bool seesFault = isLater || (limit != 0 && loadRelaxed(&status->stopped) != 0);
  if (seesFault) {
    int64_t grace = isLater ? 0 : kPartingNanoseconds;
    // A `DeviceSyncer` that times out is unusable, so it first lets the other blocks leave their own waits.
    if (stall.awaited == BareWait::Blocks) grace = 4 * kPartingNanoseconds;
    deadline = smaller(deadline, now + grace) | kAfterFault;
  }
  if (now < (deadline & ~kAfterFault)) return deadline;
  storeRelaxed(&hasGivenUp, 1);
  // A communicator that the program has made since the fault is younger than this wait, and must not fail for it.
  if (seesFault || (deadline & kAfterFault) == 0) recordBareFault(stall);
  return kGiveUp;
}

}  // namespace weft::detail
