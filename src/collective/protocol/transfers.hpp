#pragma once

// Sends and receives. A block serves its lane of every pipe: in each pass it moves a slot on all that are ready, so no
// message waits behind another pipe's, whatever their order.

#include "collective/protocol/agreement.hpp"
#include "collective/protocol/moves.hpp"
#include "collective/protocol/work.hpp"

namespace weft::detail {

/// What a block's threads share.
struct Pass {
  Move moves[Transfers::kMaxQueues];
  const char* addends[Transfers::kMaxQueues];
  volatile bool isOn;
};

/// `Host` has `combine(move, addend)` for the block, and `relay()` for a thread that is about to poll.
template <class Host>
class TransferRun {
 public:
  WEFT_DEVICE_INLINE TransferRun(const TeamView& team, const Call& call, const Transfers& work, Pass& pass, Host host)
      : team_(team), call_(call), work_(work), pass_(pass), host_(host) {}

  WEFT_DEVICE_INLINE bool run() {
    forEachQueue([&](Cursor& cursor, uint32_t index) {
      const Transfers::Queue& queue = work_.queues[index];
      cursor.position =
          Block::index() < queue.pipe.shape.lanes ? loadInBlock(queue.pipe.positions + Block::index()) : 0;
      cursor.message = queue.first;
      cursor.mustDrain = false;
      return true;
    });
    const Turn turn = Turn::begin(team_, call_, team_.own->errands);
    if (Block::isLeader()) pass_.isOn = false;
    bool ok = Block::all(turn.healthy && claimErrand(team_, turn));
    if (ok) forEachQueue([&](Cursor& cursor, uint32_t index) { return openMessage(cursor, index), true; });
    const auto isOver = [&](const Cursor& cursor, uint32_t index) { return !hasWork(cursor, index); };
    const auto hasSent = [&](const Cursor& cursor, uint32_t index) {
      return !sends(index) || !hasMessage(cursor, index);
    };
    for (bool holdsReceives = work_.sendsFirst; ok && !Block::all(forEachQueue(isOver));) {
      holdsReceives = holdsReceives && !Block::all(forEachQueue(hasSent));
      ok = Block::all(awaitAny(holdsReceives ? work_.sendingQueues : work_.queueCount)) && takePass();
    }
    return endErrand(team_, call_, turn, ok, [&work = work_] { spoilReceived(work); });
  }

 private:
  static_assert(Transfers::kMaxQueues <= kWarpLanes);
  static constexpr uint64_t kShareUnit = 512;

  /// Where a block stands in one queue.
  struct Cursor {
    uint64_t position;
    uint64_t at;  ///< Within the message, up to the `end` of this lane's share.
    uint64_t end;
    uint64_t label;  ///< The signature on the slot that is being received.
    uint32_t message;
    bool isReady;
    bool mustDrain;  ///< A relay has yet to take what was sent. After that this rank may leave.
  };

  /// On a GPU the lanes of the first warp have a queue each. Says whether `visit` was true for all of this thread's.
  template <class Visit>
  WEFT_DEVICE_INLINE bool forEachQueue(Visit visit) {
#if WEFT_ON_GPU
    return threadIdx.x >= work_.queueCount || visit(cursors_[0], threadIdx.x);
#else
    bool all = true;
    for (uint32_t index = 0; index < work_.queueCount; ++index) all = visit(cursors_[index], index) && all;
    return all;
#endif
  }

  WEFT_DEVICE_INLINE bool sends(uint32_t index) const { return index < work_.sendingQueues; }
  WEFT_DEVICE_INLINE bool hasMessage(const Cursor& cursor, uint32_t index) const {
    return cursor.message < work_.queues[index].end;
  }
  WEFT_DEVICE_INLINE bool hasWork(const Cursor& cursor, uint32_t index) const {
    return hasMessage(cursor, index) || cursor.mustDrain;
  }

  /// Goes on to the next message of which this lane has a share. The first lane has one of each, if only an empty one.
  WEFT_DEVICE_INLINE void openMessage(Cursor& cursor, uint32_t index) const {
    const Pipe& pipe = work_.queues[index].pipe;
    for (; hasMessage(cursor, index); ++cursor.message) {
      const uint64_t bytes = work_.messages[cursor.message].bytes;
      const uint32_t lanes = pipe.shape.lanesFor(bytes);
      if (Block::index() >= lanes) continue;
      const uint64_t share = lanes == 1 ? bytes : divideUp(bytes, lanes * kShareUnit) * kShareUnit;
      cursor.at = smaller(bytes, share * Block::index());
      cursor.end = smaller(bytes, cursor.at + share);
      if (pipe.peer == Pipe::kRelayed && !sends(index)) {
        const uint64_t slots = larger<uint64_t>(divideUp<uint64_t>(cursor.end - cursor.at, pipe.shape.slotBytes), 1);
        storeRelaxed(&pipe.tails[Block::index()].wanted, cursor.position + slots);
      }
      return;
    }
  }

  /// The acquires pair with the other end's release in `finishSlot`, or with its relay's.
  WEFT_DEVICE_INLINE bool isReady(const Cursor& cursor, uint32_t index) const {
    const Pipe& pipe = work_.queues[index].pipe;
    const bool isSender = sends(index);
    const uint64_t count =
        loadAcquire(isSender ? &pipe.tails[Block::index()].freed : &pipe.heads[Block::index()].filled);
    const uint64_t ahead = !isSender ? 0 : hasMessage(cursor, index) ? pipe.shape.slots : 1;
    return count + ahead > cursor.position;
  }

  WEFT_DEVICE_INLINE Stall stallOf(const Cursor& cursor, uint32_t index) const {
    const Transfers::Queue& queue = work_.queues[index];
    const Watch watch{queue.pipe.status, team_.faulted};
    const uint64_t ownCall = work_.messages[smaller(cursor.message, queue.end - 1)].ownCall;
    // A peer that is in a collective cannot get out of it before this rank has come to it too.
    uint64_t theirCall = 0;
    if (queue.pipe.peer != Pipe::kRelayed && hasBegunNextTurn(team_, queue.pipe.peer, theirCall) &&
        !isReady(cursor, index)) {
      recordFault(watch, FaultCause::DifferentCalls, Awaited::Transfer, ownCall, theirCall);
    }
    return {watch, Awaited::Transfer, ownCall, 0};
  }

  /// Waits until any of the first `count` queues is ready, and describes the pass.
  WEFT_DEVICE_INLINE bool awaitAny(uint32_t count) {
    const auto isWaiting = [&](const Cursor& cursor, uint32_t index) {
      return index < count && hasWork(cursor, index);
    };
    const auto poll = [&](Cursor& cursor, uint32_t index) {
      cursor.isReady = isWaiting(cursor, index) && isReady(cursor, index);
      if (cursor.isReady) pass_.isOn = true;
      return !isWaiting(cursor, index);
    };
    const auto isOn = [&] { return host_.relay(), forEachQueue(poll) || pass_.isOn; };
    const auto stall = [&] {
      Stall chosen{};
      forEachQueue([&](const Cursor& cursor, uint32_t index) {
        if (!isWaiting(cursor, index)) return true;
        const Stall each = stallOf(cursor, index);
        if (chosen.watch.peer == nullptr || loadRelaxed(&each.watch.peer->news) != 0) chosen = each;
        return true;
      });
      return chosen;
    };
    const bool ok = waitUntil(isOn, stall);
    forEachQueue([&](Cursor& cursor, uint32_t index) { return describeMove(cursor, index), true; });
    return ok;
  }

  WEFT_DEVICE_INLINE void describeMove(Cursor& cursor, uint32_t index) const {
    pass_.moves[index] = {};
    pass_.addends[index] = nullptr;
    if (!cursor.isReady || !hasMessage(cursor, index)) return;
    const Pipe& pipe = work_.queues[index].pipe;
    const Transfers::Message& message = work_.messages[cursor.message];
    char* slot = pipe.slots + pipe.shape.offsetOf(Block::index(), cursor.position);
    char* data = message.data + cursor.at;
    const auto bytes = static_cast<uint32_t>(smaller<uint64_t>(cursor.end - cursor.at, pipe.shape.slotBytes));
    PipeHead::Label& label = pipe.heads[Block::index()].labels[pipe.shape.slotAt(cursor.position)];
    if (sends(index)) {
      pass_.moves[index] = {slot, data, bytes};
      storeRelaxed(&label.signature, message.signature);
      storeRelaxed(&label.bytes, bytes);
    } else {
      pass_.moves[index] = {data, slot, bytes};
      if (message.addend != nullptr) pass_.addends[index] = message.addend + cursor.at;
      cursor.label = loadRelaxed(&label.signature);  // Not needed before the data has been moved.
    }
  }

  WEFT_DEVICE_INLINE bool takePass() {
    if (Block::isLeader()) pass_.isOn = false;
    const uint32_t first = work_.sendingQueues;
    makeMoves<Toward::Scratch>(first, [&](uint32_t index) { return pass_.moves[index]; });
    makeMoves<Toward::Output>(work_.queueCount - first, [&](uint32_t index) {
      return pass_.addends[first + index] == nullptr ? pass_.moves[first + index] : Move{};
    });
    for (uint32_t index = first; index < work_.queueCount; ++index) {
      if (pass_.addends[index] != nullptr) host_.combine(pass_.moves[index], pass_.addends[index]);
    }
    if (!Block::all(forEachQueue([&](const Cursor& cursor, uint32_t index) { return checkLabel(cursor, index); }))) {
      return false;
    }
    forEachQueue([&](Cursor& cursor, uint32_t index) { return finishSlot(cursor, index), true; });
    return true;
  }

  WEFT_DEVICE_INLINE bool checkLabel(const Cursor& cursor, uint32_t index) const {
    if (!cursor.isReady || sends(index)) return true;
    const Transfers::Message& message = work_.messages[cursor.message];
    if (cursor.label == message.signature) return true;
    const Watch watch{work_.queues[index].pipe.status, team_.faulted};
    recordFault(watch, FaultCause::DifferentCalls, Awaited::Transfer, message.ownCall, cursor.label);
    return false;
  }

  WEFT_DEVICE_INLINE void finishSlot(Cursor& cursor, uint32_t index) const {
    if (!cursor.isReady) return;
    const Pipe& pipe = work_.queues[index].pipe;
    const bool hasMoved = hasMessage(cursor, index);
    cursor.mustDrain = hasMoved && sends(index) && pipe.peer == Pipe::kRelayed;
    if (!hasMoved) return;
    storeRelease(sends(index) ? &pipe.heads[Block::index()].filled : &pipe.tails[Block::index()].freed,
                 ++cursor.position);
    storeRelaxed(pipe.positions + Block::index(), cursor.position);
    cursor.at += pipe.shape.slotBytes;
    if (cursor.at < cursor.end) return;
    ++cursor.message;
    openMessage(cursor, index);
  }

  WEFT_DEVICE_COLD static void spoilReceived(const Transfers& work) {
    for (uint32_t index = work.sendingQueues; index < work.queueCount; ++index) {
      for (uint32_t at = work.queues[index].first; at < work.queues[index].end; ++at) {
        spoil(work.messages[at].data, work.messages[at].bytes);
      }
    }
  }

  const TeamView& team_;
  const Call& call_;
  const Transfers& work_;
  Pass& pass_;
  const Host host_;
  Cursor cursors_[WEFT_ON_GPU ? 1 : Transfers::kMaxQueues];
};

}  // namespace weft::detail
