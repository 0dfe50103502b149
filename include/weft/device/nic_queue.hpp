#pragma once

// A send queue that any number of a device's threads fill, with no lock. A batch takes its positions with one addition,
// fills them, and leaves a mark. Whoever finds nobody else at the doorbell follows the marks as far as they go without
// a gap, and rings once for all of them. So a thread waits only for the NIC, when the queue is full.

#include <weft/device/nic_entry.hpp>
#include <weft/device/wait.hpp>

namespace weft::detail {

/// In the device's own memory. Positions count entries.
struct NicQueue {
  /// A multiple of the NIC's 16-bit count, close to where 32 bits wrap around, so that every long run gets there.
  static constexpr uint64_t kStart = (uint64_t{1} << 32U) - (1U << 16U);
  /// Atomics that can wait for their results at once. One more word takes what nobody reads.
  static constexpr uint32_t kResults = 255;

  /// The first of `count` positions, once they are free. 0 after a fault.
  WEFT_DEVICE_INLINE uint64_t reserve(uint32_t count, Watch watch) {
    if (watch.hasFault()) return 0;
    const uint64_t first = fetchAddInDevice(&reserved, count);
    return await(first + count - depth, watch, kDefaultSpinCount) ? first : 0;
  }

  WEFT_DEVICE_INLINE NicSegment* entryAt(uint32_t block) const {
    return blocks + (block & (blockCount - 1)) * (kNicBlockBytes / sizeof(NicSegment));
  }

  /// Hands over a batch that this thread, and those that it has joined, have filled.
  WEFT_DEVICE_INLINE void submit(uint64_t first, uint64_t end, uint64_t lastDoorbell) {
    storeRelaxed(noted + (first & (depth - 1)), end);
    releaseInDevice(marks + (first & (depth - 1)), lastDoorbell);  // Pairs with the acquire in `ring`.
    // Either the ringer's subtraction sees this addition and it looks again, or this thread finds 0 and takes over.
    if (passAddInDevice(&ringers, 1) != 0) return;
    for (uint64_t served = 1; served != 0; served = passAddInDevice(&ringers, 0 - served) - served) ring();
  }

  /// Whether the entries before `position` are known to be complete. An error never counts: the host finds it, and
  /// makes it a fault.
  WEFT_DEVICE_INLINE bool hasCompleted(uint64_t position) {
    constexpr uint32_t kLeap = 16;
    for (;;) {
      const uint64_t seen = acquireInDevice(&progress);  // Pairs with the replacement below.
      const auto complete = static_cast<uint32_t>(seen);
      if (static_cast<int32_t>(complete - static_cast<uint32_t>(position)) >= 0) return true;
      // Each look may cross the bus, so it tries far ahead first if much is missing.
      auto taken = static_cast<uint32_t>(seen >> 32U);
      const bool isFar = static_cast<uint32_t>(position) - complete >= kLeap;
      NicOutcome outcome{};
      if (isFar && succeeded(taken + kLeap - 1, outcome)) {
        taken += kLeap;
      } else if (!succeeded(taken++, outcome)) {
        return false;
      }
      const uint32_t further = complete + entriesUpTo(outcome.block(), complete);
      passReplaceInDevice(&progress, seen, uint64_t{taken} << 32U | further);
    }
  }

  WEFT_DEVICE_INLINE bool await(uint64_t position, Watch watch, int64_t maxSpinCount) {
    const auto stall = [&] {
      const uint32_t missing = static_cast<uint32_t>(position - loadRelaxed(&progress));
      return Stall{watch, Awaited::Nic, position - kStart, position - kStart - missing};
    };
    return waitUntil([&] { return hasCompleted(position); }, stall, maxSpinCount);
  }

  /// The entries from `position` to the one that starts at `block`, both included.
  WEFT_DEVICE_INLINE uint32_t entriesUpTo(uint16_t block, uint64_t position) const {
    return static_cast<uint16_t>(block + blocksPerEntry - position * blocksPerEntry) >> (blocksPerEntry - 1);
  }

  // These never change. The three counts are powers of two.
  NicSegment* blocks;
  const NicCompletion* completions;
  uint32_t depth;
  uint32_t blockCount;
  uint32_t completionCount;
  uint32_t blocksPerEntry;  ///< 1, or 2 on a dynamic initiator.
  uint64_t* record;         ///< The NIC's count of receives, and then of the blocks to send.
  uint64_t* doorbell;
  uint64_t* marks;  ///< By a batch's first position: its last entry's doorbell, until that has been rung.
  uint64_t* noted;  ///< The same: its end. In host memory, so that the host's operations can wait for it.
  uint64_t* claims;
  uint64_t* results;
  uint64_t resultsAddress;
  uint32_t resultsKey;
  uint32_t number;

  alignas(128) uint64_t reserved;
  uint64_t resultsTried;
  alignas(128) uint64_t ringers;   ///< Batches that have been submitted since the ringer last looked.
  uint64_t rung;                   ///< Only the ringer touches it.
  alignas(128) uint64_t progress;  ///< Completions taken, and below that the entries that are complete; 32 bits each.

 private:
  WEFT_DEVICE_INLINE bool succeeded(uint32_t index, NicOutcome& outcome) const {
    outcome = completions[index & (completionCount - 1)].read();
    return outcome.isSuccess() && outcome.lap() == ((index & completionCount) != 0 ? 1 : 0);
  }

  WEFT_DEVICE_INLINE void ring() {
    uint64_t position = loadRelaxed(&rung);
    uint64_t last = 0;
    while (const uint64_t mark = acquireInDevice(marks + (position & (depth - 1)))) {
      storeRelaxed(marks + (position & (depth - 1)), 0);
      position += entriesUpTo(NicEntry::blockOf(mark), position);
      last = mark;
    }
    if (last == 0) return;
    storeRelaxed(&rung, position);
    // At system scope, which also takes to the NIC what this thread has acquired from the others.
    storeRelease(record, bigEndian(0, position * blocksPerEntry & 0xffffU));
    ringDoorbell(doorbell, last);
  }
};

}  // namespace weft::detail
