#pragma once

// A device's requests to one peer's NIC.
//
// A kernel has the registers of its deepest chain of calls added to its own, and blocks of 1,024 threads have only 64.
// So the stages of posting are functions that call nothing, and what waits or records a fault is in the kernel itself.

#include <weft/device/nic_order.hpp>
#include <weft/device/nic_queue.hpp>
#include <weft/device/warp.hpp>

namespace weft::detail {

static_assert(Lanes::kMost * NicOrder::kMostSteps <= NicQueue::kLeastDepth, "a batch must fit in a queue");

/// In the device's own memory.
struct NicPath {
  /// False after a fault. Lanes that call it together make one batch, after which `end` is the next position.
  WEFT_DEVICE_INLINE bool post(NicOrder& order, uint64_t& end) {
    if ((order.steps & NicOrder::kRefused) != 0) {
      recordFault(watch, order.refusal.cause, Awaited::Nothing, order.refusal.expected, order.refusal.seen);
      return false;
    }
    if (order.steps == 0) return !watch.hasFault();
    Part part;
    WEFT_NO_UNROLL
    while (order.steps != 0) {
#if WEFT_ON_AMD
      // Paths can share a queue. In lockstep, one's batch could wait for room behind another's, and keep that unfilled.
      Lanes::takeTurns(this, [&] { end = postPart(order, part); });
#else
      end = postPart(order, part);
#endif
      if (end == 0) return false;
    }
    return true;
  }

  WEFT_DEVICE_INLINE bool post(NicOrder& order) {
    uint64_t end = 0;
    return post(order, end);
  }

  /// Returns a position that, once complete, leaves all earlier requests in memory at both ends.
  WEFT_DEVICE_INLINE uint64_t settle() {
    NicOrder order;
    uint64_t end = unsettled(order.steps);
    post(order, end);
    return end;
  }

  /// Waits for that. False on a fault.
  WEFT_DEVICE_INLINE bool quiet(int64_t maxSpinCount) {
    const uint64_t end = settle();
    if (!await(end, maxSpinCount)) return false;
    // So that a later fence skips this peer, which may be about to exit. Other threads' requests may have come between.
    uint32_t lacking = 0;
    if (unsettled(lacking) <= end && lacking == 0) releaseInDevice(&fenced, end);
    return true;
  }

  /// Keeps later requests behind earlier ones.
  WEFT_DEVICE_INLINE void fence() {
    if (loadRelaxed(&last) <= acquireInDevice(&fenced)) return;
    NicOrder order(NicOrder::kSettleWrites | NicOrder::kBarrier);
    uint64_t end = 0;
    if (post(order, end)) releaseInDevice(&fenced, end);  // Whoever acquires it posts behind it.
  }

  /// For a position from `post` or `settle`. False on a fault.
  WEFT_DEVICE_INLINE bool await(uint64_t end, int64_t maxSpinCount) const {
    return (isLongPast(end) || queue->await(end, watch, maxSpinCount)) && !watch.hasFault();
  }

  /// Takes completions if many are due, which shortens the next search. Each poll may cross the bus.
  WEFT_DEVICE_INLINE void shortenSearch() const {
    constexpr uint32_t kShortSearch = 16;
    const uint64_t end = loadRelaxed(&last);
    if (queue->incompleteBefore(end) > 2 * kShortSearch) queue->hasCompleted(end - kShortSearch);
  }

  /// Has a transfer wait until earlier writes to its bytes are complete.
  WEFT_DEVICE_INLINE void followOverlapping(NicOrder& order) const {
    const uint64_t end = loadRelaxed(&last);
    if (isLongPast(end)) return;
    const uint64_t start = ownersAddressIn(order.main.remote);
    order.follows = queue->findOverlap({start, start + order.bytes}, end);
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
  uint64_t
      fenced;  ///< Nothing overtakes what is before it. Racing threads may leave an older one, which costs a fence.

 private:
  /// One lane's part of a batch.
  struct Part {
    Lanes lanes;
    uint64_t first;    ///< The batch's position, or 0 after a fault. Only the last lane knows it.
    uint64_t awaited;  ///< Unless it is 0, the entries before this must be complete first.
    uint32_t count;
    uint32_t index;  ///< Of this lane's first entry in the batch.
    NicEntry entry;  ///< The next to be written.
    uint32_t steps;
    bool hasFailed;
    bool fencesSignal;
    bool batchWrites;
    bool batchReads;
  };

  /// On a queue that others have used since, a position can be too far back for the 32 bits that count completions.
  WEFT_DEVICE_INLINE bool isLongPast(uint64_t end) const {
    return end == 0 || acquireInDevice(&queue->reserved) - end >= uint64_t{1} << 30U;
  }

  WEFT_DEVICE_INLINE uint64_t postPart(NicOrder& order, Part& part) {
    reserve(order, part);
    part.hasFailed = part.awaited != 0 && !queue->awaitTurn(part.awaited, watch);
    return fill(order, part);
  }

  /// Gives the steps that would settle all earlier requests, and the end of those.
  WEFT_DEVICE_OUTLINE uint64_t unsettled(uint32_t& steps) const {
    const uint64_t writesEnd = loadRelaxed(&writesSettled);
    const uint64_t readsEnd = loadRelaxed(&readsSettled);
    if (loadRelaxed(&lastWrite) > writesEnd) steps |= NicOrder::kSettleWrites;
    if (loadRelaxed(&lastRead) > readsEnd && ownSink.place >= 0) steps |= NicOrder::kBarrier;
    return larger(loadRelaxed(&last), larger(writesEnd, readsEnd));
  }

  /// Takes positions for the lanes' orders, or for the next piece of one that is too long.
  WEFT_DEVICE_OUTLINE void reserve(NicOrder& order, Part& part) const {
    const Lanes lanes = part.lanes = Lanes::sharing(this);
    const bool isLong = order.bytes > maxMessage;
    order.main.bytes = static_cast<uint32_t>(isLong ? maxMessage : order.bytes);
    order.bytes -= order.main.bytes;
    plan(order.main, isLong ? NicOrder::kMain : order.steps, part);
    if (!isLong) order.steps = 0;

    part.index = lanes.sumBefore(Lanes::countBits(part.steps));
    part.count = lanes.from(lanes.last(), part.index + Lanes::countBits(part.steps));
    part.first = lanes.isLast() && !watch.hasFault() ? queue->reserve(part.count) : 0;
    const bool lacksRoom = part.first != 0 && !queue->isKnownToHaveRoom(part.first + part.count);
    part.awaited = larger(order.follows, lacksRoom ? part.first + part.count - queue->depth : 0);
  }

  /// Leaves out the steps that other lanes' steps make needless.
  WEFT_DEVICE_INLINE void plan(const NicEntry& main, uint32_t steps, Part& part) const {
    const Lanes lanes = part.lanes;
    const bool hasMain = (steps & NicOrder::kMain) != 0;
    const bool signals = (steps & NicOrder::kSignal) != 0;
    part.batchWrites = lanes.vote(hasMain && main.opcode == NicOpcode::Write) != 0;
    part.batchReads = lanes.vote(hasMain && main.opcode == NicOpcode::Read) != 0;
    part.entry = main;
    part.entry.bytes = merge(lanes, main, hasMain);
    if (part.entry.bytes == 0) steps &= ~NicOrder::kMain;

    // One read settles all writes to a memory before it, so a lane leaves that to the next, unless it signals.
    const uint64_t readsBack = (steps & NicOrder::kReadBack) != 0 ? uint64_t{1} << 32U | main.remoteKey : 0;
    if (allOf(lanes.from(lanes.next(), readsBack) == readsBack, !lanes.isLast(), !signals)) {
      steps &= ~NicOrder::kReadBack;
    }
    // The last lane settles and fences for all. A signal that needs an earlier fence has its own.
    part.fencesSignal = (steps & NicOrder::kBarrier) != 0;
    const bool settles = lanes.vote((steps & NicOrder::kSettleWrites) != 0 && !signals) != 0;
    const bool bars = lanes.vote(part.fencesSignal && !signals) != 0;
    steps &= signals ? ~NicOrder::kBarrier : ~(NicOrder::kBarrier | NicOrder::kSettleWrites);
    if (lanes.isLast()) steps |= (settles ? NicOrder::kSettleWrites : 0) | (bars ? NicOrder::kBarrier : 0);
    part.steps = steps;
  }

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

  /// Writes the batch's entries and submits them. Returns its end, or 0 after a fault.
  WEFT_DEVICE_OUTLINE uint64_t fill(NicOrder& order, Part& part) {
    part.first = part.lanes.from(part.lanes.last(), part.first);
    if (part.lanes.vote(part.hasFailed) != 0 || part.first == 0) return 0;
    part.lanes.join();  // Passes on what the last lane has acquired: that the entries are free.

    uint64_t doorbell = 0;
    WEFT_NO_UNROLL
    for (uint32_t left = part.steps; left != 0; left &= left - 1) {
      doorbell = writeEntry(order, part, left & (0 - left));
      ++part.index;
    }
    order.main.remote += order.main.bytes;
    order.main.local += order.main.bytes;
    order.main.readable = nullptr;

    part.lanes.join();
    if (part.steps != 0 && part.index == part.count) submit(part, doorbell);
    part.lanes.join();  // So that all lanes, and the host if it hears from any, find the batch noted.
    return part.first + part.count;
  }

  /// Returns the entry's doorbell.
  WEFT_DEVICE_INLINE uint64_t writeEntry(const NicOrder& order, Part& part, uint32_t step) const {
    if (step != NicOrder::kMain) part.entry = entryFor(order, step);
    const bool isFenced = step == NicOrder::kBarrier || (step == NicOrder::kSignal && part.fencesSignal);
    const uint32_t flags =
        (isFenced ? NicEntry::kFenced : 0) | (part.index + 1 == part.count ? NicEntry::kCompletes : 0);
    if (queue->extents != nullptr) queue->noteExtent(part.first + part.index, part.entry);
    const uint32_t block = static_cast<uint32_t>(part.first + part.index) * queue->blocksPerEntry;
    return part.entry.write(queue->entryAt(block), block, queue->number, queue->isDynamic() ? &route : nullptr, flags);
  }

  WEFT_DEVICE_INLINE NicEntry entryFor(const NicOrder& order, uint32_t step) const {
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

  /// For the lane whose entry ends the batch, once all are written.
  WEFT_DEVICE_INLINE void submit(const Part& part, uint64_t doorbell) {
    const uint64_t end = part.first + part.count;
    raiseInDevice(&last, end);
    if (part.batchWrites) raiseInDevice(&lastWrite, end);
    if (part.batchReads) raiseInDevice(&lastRead, end);
    if ((part.steps & (NicOrder::kSettleWrites | NicOrder::kSignal)) != 0) raiseInDevice(&writesSettled, end);
    if ((part.steps & NicOrder::kBarrier) != 0) raiseInDevice(&readsSettled, end);
    queue->submit(part.first, end, doorbell, watch);
  }
};

}  // namespace weft::detail
