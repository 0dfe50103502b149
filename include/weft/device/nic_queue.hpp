#pragma once

// A send queue that any number of a device's threads fill, with no lock. A batch takes its positions with one addition,
// fills them, and leaves a mark. Whoever finds nobody else at the doorbell follows the marks as far as they go without
// a gap, and rings once for all of them. So a thread waits only for the NIC, when the queue is full.

#include <weft/device/nic_entry.hpp>
#include <weft/device/wait.hpp>
#include <weft/device/warp.hpp>

namespace weft::detail {

/// Describes a batch to the host.
struct NicNote {
  uint64_t end;
  uint64_t peer;  ///< The address of its `PeerStatus`, on a dynamic initiator.
};

/// A NIC's address has its owner's in these bits. The higher ones differ between registrations of the same bytes.
inline constexpr unsigned kNicAddressBits = 48;
WEFT_DEVICE_INLINE uint64_t ownersAddressIn(uint64_t nicAddress) {
  return nicAddress % (uint64_t{1} << kNicAddressBits);
}

/// The peer's addresses that an entry writes to.
struct alignas(16) NicExtent {
  uint64_t start;
  uint64_t end;
};

/// In the device's own memory. Positions count entries.
struct NicQueue {
  /// A multiple of the NIC's 16-bit count, close to where 32 bits wrap around, so that every long run gets there.
  static constexpr uint64_t kStart = (uint64_t{1} << 32U) - (1U << 16U);
  /// Atomics that can wait for their results at once. One more word takes what nobody reads.
  static constexpr uint32_t kResults = 255;
  static constexpr uint32_t kLeastDepth = 8 * kWarpLanes;

  WEFT_DEVICE_INLINE bool isDynamic() const { return blocksPerEntry > 1; }

  /// The first of `count` positions, which must not be filled before there is room.
  WEFT_DEVICE_INLINE uint64_t reserve(uint32_t count) { return fetchAddInDevice(&reserved, count); }

  WEFT_DEVICE_INLINE bool isKnownToHaveRoom(uint64_t end) const {
    return allOf(loadRelaxed(&isPaused) == 0, covers(acquireInDevice(&progress), end - depth));
  }

  /// Waits until the entries before `position` are complete, and a batch may be filled. False on a fault.
  WEFT_DEVICE_INLINE bool awaitTurn(uint64_t position, Watch watch) {
    return waitUntil([&] { return hasCompleted(position) && loadRelaxed(&isPaused) == 0; },
                     [&] { return stall(position, watch); });
  }

  WEFT_DEVICE_INLINE NicSegment* entryAt(uint32_t block) const {
    return blocks + (block & (blockCount - 1)) * (kNicBlockBytes / sizeof(NicSegment));
  }

  /// Submits a batch that was filled by this thread, and those that it has synchronised with.
  WEFT_DEVICE_INLINE void submit(uint64_t first, uint64_t end, uint64_t lastDoorbell, const Watch& watch) {
    NicNote& note = notes[first & (depth - 1)];
    storeRelaxed(&note.end, end);
    if (isDynamic()) storeRelaxed(&note.peer, addressOf(watch.peer));
    releaseInDevice(marks + (first & (depth - 1)), lastDoorbell);  // Pairs with the acquire in `ring`.
    // Either the doorbell's holder sees this addition and checks again, or this thread finds 0 and takes over.
    if (passAddInDevice(&ringers, 1) != 0) return;
    constexpr uint32_t kLongestTurn = 16;
    uint32_t rings = 0;
    for (uint64_t served = 1; served != 0; served = passAddInDevice(&ringers, 0 - served) - served) {
      if (++rings >= kLongestTurn) storeRelaxed(&isPaused, 1);
      ring();
    }
    if (rings >= kLongestTurn) storeRelaxed(&isPaused, 0);
  }

  /// Whether the entries before `position` are known to be complete. An error never counts: the host finds it, and
  /// makes it a fault.
  WEFT_DEVICE_OUTLINE bool hasCompleted(uint64_t position) {
    constexpr uint32_t kLeap = 16;
    for (;;) {
      const uint64_t seen = acquireInDevice(&progress);  // Pairs with the replacement below.
      if (covers(seen, position)) return true;
      const auto complete = static_cast<uint32_t>(seen);
      // Each poll may cross the bus, so it tries far ahead first if much is missing.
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
    return waitUntil([&] { return hasCompleted(position); }, [&] { return stall(position, watch); }, maxSpinCount);
  }

  /// These two are for a queue with `extents`.
  WEFT_DEVICE_INLINE void noteExtent(uint64_t position, const NicEntry& entry) const {
    NicExtent& extent = extents[position & (depth - 1)];
    const uint64_t start = ownersAddressIn(entry.remote);
    storeRelaxed(&extent.start, start);
    storeRelaxed(&extent.end, entry.opcode == NicOpcode::Write ? start + entry.bytes : 0);
  }

  /// The position after the latest incomplete write before `end` that overlaps `range`, or 0. A write that does not
  /// happen before the call may be missed, and an extent of the lap before may be taken for one, which costs a wait.
  WEFT_DEVICE_INLINE uint64_t findOverlap(NicExtent range, uint64_t end) const {
    uint64_t found = 0;
    for (uint64_t position = end - incompleteBefore(end); position < end; ++position) {
      const NicExtent& extent = extents[position & (depth - 1)];
      if (allOf(loadInBlock(&extent.start) < range.end, range.start < loadInBlock(&extent.end))) found = position + 1;
    }
    return found;
  }

  /// How many entries before `end`, which has been submitted, are not known to be complete.
  WEFT_DEVICE_INLINE uint32_t incompleteBefore(uint64_t end) const {
    const uint64_t seen = acquireInDevice(&progress);
    return end == 0 || covers(seen, end) ? 0 : smaller(static_cast<uint32_t>(end - seen), depth);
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
  uint64_t* marks;     ///< By a batch's first position: its last entry's doorbell, until that has been rung.
  NicNote* notes;      ///< By the same. In host memory, so that the host's operations can wait for the batch.
  NicExtent* extents;  ///< By position. Null unless port channels post here.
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
  uint64_t isPaused;  ///< Holds new batches back, so that a ringer gets to its own work again. It orders nothing.

 private:
  WEFT_DEVICE_INLINE static bool covers(uint64_t seenProgress, uint64_t position) {
    return static_cast<int32_t>(static_cast<uint32_t>(seenProgress - position)) >= 0;
  }

  WEFT_DEVICE_INLINE Stall stall(uint64_t position, Watch watch) const {
    const auto missing = static_cast<uint32_t>(position - loadRelaxed(&progress));
    return {watch, Awaited::Nic, position - kStart, position - kStart - missing};
  }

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
