#pragma once

// A device's requests to one peer's NIC.
//
// A NIC keeps little order by itself. Writes may land in any order unless they overlap, and reads and atomics take
// effect late unless something fenced waits for them. A read or an atomic does come after earlier writes, but only
// those to the same place: the host's memory, or one GPU's. So each end has a sink, a cell on its device. Reading the
// peer's settles writes to that place, and sending from our own settles the reads that have come to ours.

#include <weft/device/lanes.hpp>
#include <weft/device/nic_queue.hpp>

namespace weft::detail {

/// Registered memory, as one NIC knows it.
struct NicWindow {
  uint64_t address;  ///< 0 if that NIC cannot use it.
  uint64_t bytes;
  const char* readable;  ///< Null unless it is local, and the device can read it.
  uint32_t key;
  int32_t place;  ///< -1 is the host, and the rest are GPUs.
};

/// What one lane asks for. Its entries follow each other in the order of these steps.
struct NicOrder {
  static constexpr uint32_t kMain = 1;
  static constexpr uint32_t kReadBack = 2;  ///< Settles a write to another place than the sink's.
  static constexpr uint32_t kSettleWrites = 4;
  static constexpr uint32_t kBarrier = 8;  ///< Nothing later starts before earlier reads and atomics are done.
  static constexpr uint32_t kSignal = 16;

  uint32_t steps;
  uint32_t signalKey;
  uint64_t signal;
  uint64_t addend;
  uint64_t bytes;  ///< Of `main`, which may have to be split.
  NicEntry main;
};

/// In the device's own memory.
struct NicPath {
  /// False if it goes outside its memories, which is a fault.
  WEFT_DEVICE_INLINE bool addTransfer(NicOrder& order, NicOpcode opcode, const NicWindow& remote, uint64_t remoteOffset,
                                      const NicWindow& local, uint64_t localOffset, uint64_t bytes) const {
    if (!holds(remote, remoteOffset, bytes) || !holds(local, localOffset, bytes)) return false;
    if (bytes == 0) return true;
    const bool writes = opcode == NicOpcode::Write;
    order.steps |=
        NicOrder::kMain | (writes && remote.place != sink.place ? NicOrder::kReadBack | NicOrder::kBarrier : 0);
    order.bytes = bytes;
    const char* readable = writes && local.readable != nullptr ? local.readable + localOffset : nullptr;
    order.main = {
        opcode, 0, remote.address + remoteOffset, local.address + localOffset, remote.key, local.key, readable, 0, 0};
    return true;
  }

  /// An addition that comes after all earlier writes.
  WEFT_DEVICE_INLINE bool addSignal(NicOrder& order, const NicWindow& remote, uint64_t offset, uint64_t addend) const {
    if (remote.address == 0) return true;  // A semaphore that its owner has dropped.
    if (!holdsWord(remote, offset)) return false;
    order.steps |= NicOrder::kSignal | (remote.place != sink.place ? NicOrder::kSettleWrites | NicOrder::kBarrier : 0);
    order.signal = remote.address + offset;
    order.signalKey = remote.key;
    order.addend = addend;
    return true;
  }

  /// Returns the position after the order's entries; 0 after a fault. Lanes that call it together make one batch.
  WEFT_DEVICE_OUTLINE uint64_t post(NicOrder& order) {
    for (;;) {
      const bool isLong = (order.steps & NicOrder::kMain) != 0 && order.bytes > maxMessage;
      order.main.bytes = static_cast<uint32_t>(isLong ? maxMessage : order.bytes);
      const uint64_t end = postBatch(order, isLong ? NicOrder::kMain : order.steps);
      if (!isLong || end == 0) return end;
      order.bytes -= maxMessage;
      order.main.remote += maxMessage;
      order.main.local += maxMessage;
      order.main.readable = nullptr;
    }
  }

  /// Returns a position that, once complete, leaves all earlier requests in memory at both ends.
  WEFT_DEVICE_INLINE uint64_t settle() {
    const uint64_t writesEnd = loadRelaxed(&writesSettled);
    const uint64_t readsEnd = loadRelaxed(&readsSettled);
    const uint64_t end = larger(loadRelaxed(&last), larger(writesEnd, readsEnd));
    NicOrder order{};
    if (loadRelaxed(&lastWrite) > writesEnd) order.steps |= NicOrder::kSettleWrites;
    if (loadRelaxed(&lastRead) > readsEnd && ownSink.place >= 0) order.steps |= NicOrder::kBarrier;
    return order.steps != 0 ? post(order) : end;
  }

  /// Keeps later requests behind earlier ones.
  WEFT_DEVICE_INLINE void fence() {
    NicOrder order{};
    order.steps = NicOrder::kSettleWrites | NicOrder::kBarrier;
    if (loadRelaxed(&last) > acquireInDevice(&fenced)) {
      if (const uint64_t end = post(order)) releaseInDevice(&fenced, end);  // Whoever acquires it posts behind it.
    }
  }

  /// For what `post` or `settle` has returned. False on a fault.
  WEFT_DEVICE_OUTLINE bool await(uint64_t end, int64_t maxSpinCount) const {
    // On a queue that others have used since, it can be too far back for the 32 bits that count completions.
    const bool isLongPast = end == 0 || acquireInDevice(&queue->reserved) - end >= uint64_t{1} << 30U;
    return (isLongPast || queue->await(end, watch, maxSpinCount)) && !watch.hasFault();
  }

  WEFT_DEVICE_INLINE bool holds(const NicWindow& window, uint64_t offset, uint64_t bytes) const {
    if (fits(offset, bytes, window.bytes)) return true;
    recordFault(watch, FaultCause::OutOfRange, Awaited::Nothing, offset, bytes);
    return false;
  }

  WEFT_DEVICE_INLINE bool holdsWord(const NicWindow& window, uint64_t offset) const {
    if ((window.address + offset) % sizeof(uint64_t) == 0) return holds(window, offset, sizeof(uint64_t));
    recordFault(watch, FaultCause::MisalignedWord, Awaited::Nothing, offset, 0);
    return false;
  }

  NicRoute route;
  NicQueue* queue;
  Watch watch;
  NicWindow sink;
  NicWindow ownSink;
  uint64_t maxMessage;

  // The ends of this path's latest batches: any, with a write, with a read, and those that settle them. They only rise.
  alignas(128) uint64_t last;
  uint64_t lastWrite;
  uint64_t lastRead;
  uint64_t writesSettled;
  uint64_t readsSettled;
  uint64_t fenced;  ///< The end of some fence. Racing threads may leave an older one, which costs only another.

 private:
  WEFT_DEVICE_INLINE static uint64_t larger(uint64_t a, uint64_t b) { return a < b ? b : a; }

  /// A transfer that continues that of the lane before it, at both ends, becomes part of that. Returns the bytes that
  /// this lane's entry carries, or 0 if it needs none.
  WEFT_DEVICE_INLINE uint32_t merge(const Lanes& lanes, const NicEntry& main, bool isThere) const {
    const bool isTransfer = main.opcode == NicOpcode::Write || main.opcode == NicOpcode::Read;
    const bool mayMerge = isThere && isTransfer && main.bytes <= maxMessage / Lanes::kMost;
    const uint64_t keys = uint64_t{main.remoteKey} << 32U | main.localKey;
    const uint32_t kind = mayMerge ? static_cast<uint32_t>(main.opcode) : 0;
    const uint64_t end = main.remote + main.bytes;
    const uint32_t before = lanes.previous();
    const bool continues =
        allOf(mayMerge, lanes.from(before, kind) == kind, lanes.from(before, keys) == keys,
              lanes.from(before, end) == main.remote, lanes.from(before, main.local + main.bytes) == main.local);
    const uint64_t runEnd = lanes.from(lanes.endOfRun(lanes.vote(!continues)), end);
    return isThere && !continues ? static_cast<uint32_t>(runEnd - main.remote) : 0;
  }

  WEFT_DEVICE_INLINE NicEntry entryFor(const NicOrder& order, uint32_t step) const {
    if (step == NicOrder::kMain) return order.main;
    const uint64_t unread = queue->resultsAddress + NicQueue::kResults * sizeof(uint64_t);
    NicEntry entry{NicOpcode::Read, 1, sink.address, unread, sink.key, queue->resultsKey, nullptr, 0, 0};
    if (step == NicOrder::kReadBack) {
      entry.remote = order.main.remote + order.main.bytes - 1;
      entry.remoteKey = order.main.remoteKey;
    } else if (step == NicOrder::kBarrier) {
      entry = {NicOpcode::Write, 1, sink.address + 1, ownSink.address, sink.key, ownSink.key, nullptr, 0, 0};
    } else if (step == NicOrder::kSignal) {
      entry = {NicOpcode::FetchAdd, 8, order.signal, unread, order.signalKey, entry.localKey, nullptr, order.addend, 0};
    }
    return entry;
  }

  WEFT_DEVICE_INLINE uint64_t postBatch(const NicOrder& order, uint32_t steps) {
    const Lanes lanes = Lanes::sharing(this);
    const bool hasMain = (steps & NicOrder::kMain) != 0;
    const bool anyWrites = lanes.vote(hasMain && order.main.opcode == NicOpcode::Write) != 0;
    const bool anyReads = lanes.vote(hasMain && order.main.opcode == NicOpcode::Read) != 0;
    const uint32_t mainBytes = merge(lanes, order.main, hasMain);
    if (mainBytes == 0) steps &= ~NicOrder::kMain;
    // One read settles all writes to a memory before it, so a lane leaves that to the next, unless it signals.
    const uint64_t readsBack = (steps & NicOrder::kReadBack) != 0 ? uint64_t{1} << 32U | order.main.remoteKey : 0;
    const bool nextReadsBack = lanes.from(lanes.next(), readsBack) == readsBack && !lanes.isLast();
    if (nextReadsBack && (steps & NicOrder::kSignal) == 0) steps &= ~NicOrder::kReadBack;
    // One barrier serves the batch. A signal that needs one before it is fenced itself.
    const bool fencesSignal = (steps & NicOrder::kBarrier) != 0;
    const bool anyBarrier = lanes.vote(fencesSignal && (steps & NicOrder::kSignal) == 0) != 0;
    steps = (steps & ~NicOrder::kBarrier) | (anyBarrier && lanes.isLast() ? NicOrder::kBarrier : 0);

    const uint32_t offset = lanes.sumBefore(Lanes::countBits(steps));
    const uint32_t count = lanes.from(lanes.last(), offset + Lanes::countBits(steps));
    const uint64_t first = lanes.from(lanes.last(), lanes.isLast() && count > 0 ? queue->reserve(count, watch) : 0);
    if (first == 0) return 0;
    lanes.join();  // Passes on what the last lane has acquired: that the entries are free.

    uint64_t doorbell = 0;
    uint32_t index = offset;
    WEFT_NO_UNROLL
    for (uint32_t left = steps; left != 0; left &= left - 1, ++index) {
      const uint32_t step = left & (0 - left);
      NicEntry entry = entryFor(order, step);
      if (step == NicOrder::kMain) entry.bytes = mainBytes;
      const bool isFenced = step == NicOrder::kBarrier || (step == NicOrder::kSignal && fencesSignal);
      const uint32_t flags = (isFenced ? NicEntry::kFenced : 0) | (index + 1 == count ? NicEntry::kCompletes : 0);
      const auto block = static_cast<uint32_t>(first + index) * queue->blocksPerEntry;
      doorbell =
          entry.write(queue->entryAt(block), block, queue->number, queue->blocksPerEntry > 1 ? &route : nullptr, flags);
    }

    const uint64_t end = first + count;
    const bool endsBatch = steps != 0 && index == count;
    if (endsBatch) {
      raiseInDevice(&last, end);
      if (anyWrites) raiseInDevice(&lastWrite, end);
      if (anyReads) raiseInDevice(&lastRead, end);
      if ((steps & (NicOrder::kSettleWrites | NicOrder::kSignal)) != 0) raiseInDevice(&writesSettled, end);
      if ((steps & NicOrder::kBarrier) != 0) raiseInDevice(&readsSettled, end);
    }
    lanes.join();
    if (endsBatch) queue->submit(first, end, doorbell);
    lanes.join();  // So that the host, which may hear from any lane, finds the batch noted.
    return end;
  }
};

}  // namespace weft::detail
