#pragma once

#include "collective/protocol/errand.hpp"
#include "collective/protocol/work.hpp"

namespace weft::detail {

enum class Loan { None, Made, Failed };

/// Where a block stands in its lane of one queue. One thread uses it: for each slot that `isReady`, it calls `begin`,
/// has the move made, and calls `check` and `finish`.
///
/// It keeps indices into `work`, not pointers: then a GPU reads that from its constant bank, not from memory anew after
/// each acquire.
template <class Work>
class PipeCursor {
 public:
  /// Only loads, so that it can come before a look at the fault. After one, a relay's memory may be gone.
  WEFT_DEVICE_INLINE void attach(const Work& work, uint32_t queue) {
    work_ = &work;
    queue_ = queue;
    message_ = work.queues[queue].first;
    sends_ = queue < work.sendingQueues;
    mustDrain_ = false;
    position_ = known_ = 0;
    if (!isRelayed()) loadCounts();
  }

  WEFT_DEVICE_INLINE void start() {
    if (isRelayed()) loadCounts();
    openMessage();
    // See `finish`. The end of the earlier kernel has released that slot.
    if (!sends_ && holdsLastSlot() && hasMessage()) storeRelaxed(&tail().freed, position_);
  }

  WEFT_DEVICE_INLINE bool hasMessage() const { return message_ < work_->queues[queue_].end; }
  WEFT_DEVICE_INLINE bool hasWork() const { return hasMessage() || mustDrain_; }

  /// The acquires pair with the other end's release in `finish`, or with its relay's.
  WEFT_DEVICE_INLINE bool isReady() {
    const uint64_t ahead = !sends_ ? 0 : hasMessage() ? pipe().shape.slots : 1;
    if (known_ + ahead <= position_) known_ = loadAcquire(sends_ ? &tail().freed : &head().filled);
    return known_ + ahead > position_;
  }

  WEFT_DEVICE_INLINE Stall stall(const TeamView& team) {
    const Watch watch{pipe().status, team.faulted};
    const uint64_t ownCall = work_->messages[hasMessage() ? message_ : message_ - 1].ownCall;
    // A peer that is in a collective cannot get out of it before this rank has come to it too.
    uint64_t theirCall = 0;
    if (!isRelayed() && hasBegunNextTurn(team, pipe().peer, theirCall) && !isReady()) {
      recordFault(watch, FaultCause::DifferentCalls, Awaited::Transfer, ownCall, theirCall);
    }
    return {watch, Awaited::Transfer, ownCall, 0};
  }

  WEFT_DEVICE_INLINE Move begin() {
    if (!hasMessage()) return {};
    char* slot = pipe().slots + pipe().shape.offsetOf(Block::index(), position_);
    char* data = message().data + at_;
    const auto bytes = static_cast<uint32_t>(smaller<uint64_t>(end_ - at_, pipe().shape.slotBytes));
    PipeHead::Label& label = head().labels[pipe().shape.slotAt(position_)];
    if (!sends_) {
      label_ = loadRelaxed(&label.signature);  // Not needed before the data has been moved.
      return {data, slot, bytes};
    }
    storeRelaxed(&label.signature, message().signature);
    storeRelaxed(&label.bytes, bytes);
    return {slot, data, bytes};
  }

  /// On the CPU, before `begin`. If it is not `Loan::None`, it has taken the place of that and all that follows. A peer
  /// borrows a whole message, and a socket a slot's worth.
  template <class Lender>
  Loan tryLoan(const TeamView& team, const Lender& lender) {
    if (!hasMessage()) return Loan::None;
    PipeHead::Label& label = head().labels[pipe().shape.slotAt(position_)];
    const char*& lent = head().lent[pipe().shape.slotAt(position_)];
    if (sends_) {
      const bool suits = isRelayed() ? pipe().peer == Pipe::kOverSocket : at_ == 0 && lender.lends(message());
      const bool lends = suits && !isOverwritten();
      if (lends || lent != nullptr) lent = lends ? message().data + at_ : nullptr;
      if (!lends) return Loan::None;
      label = {message().signature, smaller<uint64_t>(end_ - at_, pipe().shape.slotBytes)};
      mustDrain_ = true;
    } else {
      if (lent == nullptr) return Loan::None;
      label_ = label.signature;
      if (!check(team) || !lender.borrow(pipe().peer, lent, message())) return Loan::Failed;
    }
    if (!isRelayed()) at_ = end_;
    return finish(), Loan::Made;
  }

  /// Unless it is null, the move reduces with this.
  WEFT_DEVICE_INLINE const char* addend() const {
    return hasMessage() && message().addend != nullptr ? message().addend + at_ : nullptr;
  }

  /// False if the slot was of another call, which is a fault.
  WEFT_DEVICE_INLINE bool check(const TeamView& team) const {
    if (sends_ || label_ == message().signature) return true;
    recordFault({pipe().status, team.faulted}, FaultCause::DifferentCalls, Awaited::Transfer, message().ownCall,
                label_);
    return false;
  }

  WEFT_DEVICE_INLINE void finish() {
    mustDrain_ = hasMessage() && sends_ && (isRelayed() || (!WEFT_ON_GPU && mustDrain_));
    if (!hasMessage()) return;
    storeRelaxed(pipe().positions + Block::index(), ++position_);
    if (!WEFT_ON_GPU && sends_) knownFreed() = known_;
    at_ += pipe().shape.slotBytes;
    if (at_ >= end_) {
      ++message_;
      openMessage();
    }
    if (sends_ || !holdsLastSlot() || hasMessage()) storeRelease(sends_ ? &head().filled : &tail().freed, position_);
  }

 private:
  WEFT_DEVICE_INLINE const Pipe& pipe() const { return work_->queues[queue_].pipe; }
  WEFT_DEVICE_INLINE const TransferMessage& message() const { return work_->messages[message_]; }
  WEFT_DEVICE_INLINE PipeHead& head() const { return pipe().heads[Block::index()]; }
  WEFT_DEVICE_INLINE PipeTail& tail() const { return pipe().tails[Block::index()]; }
  /// A CPU has one lane. The next one's place keeps `known_` between calls, which saves a cache miss.
  WEFT_DEVICE_INLINE uint64_t& knownFreed() const { return pipe().positions[1]; }
  WEFT_DEVICE_INLINE bool isRelayed() const { return pipe().peer < 0; }
  /// A release costs a GPU a microsecond, so the last slot goes back to a peer only when the next receive starts.
  WEFT_DEVICE_INLINE bool holdsLastSlot() const { return WEFT_ON_GPU && !isRelayed(); }

  /// Whether a receive of the same work overlaps this send.
  bool isOverwritten() const {
    for (uint32_t queue = work_->sendingQueues; queue < work_->queueCount; ++queue) {
      for (uint32_t at = work_->queues[queue].first; at < work_->queues[queue].end; ++at) {
        const TransferMessage& other = work_->messages[at];
        if (overlap(message().data, message().bytes, other.data, other.bytes)) return true;
      }
    }
    return false;
  }

  WEFT_DEVICE_INLINE void loadCounts() {
    if (Block::index() >= pipe().shape.lanes) return;
    position_ = loadInBlock(pipe().positions + Block::index());
    if (sends_) known_ = WEFT_ON_GPU ? loadAcquire(&tail().freed) : knownFreed();
  }

  /// Goes on to the next message of which this lane has a share. The first lane has one of each, if only an empty one.
  WEFT_DEVICE_INLINE void openMessage() {
    constexpr uint64_t kShareUnit = 512;
    for (; hasMessage(); ++message_) {
      const uint64_t bytes = message().bytes;
      const uint32_t lanes = pipe().shape.lanesFor(bytes);
      if (Block::index() >= lanes) continue;
      const uint64_t share = lanes == 1 ? bytes : divideUp(bytes, lanes * kShareUnit) * kShareUnit;
      at_ = smaller(bytes, share * Block::index());
      end_ = smaller(bytes, at_ + share);
      if (isRelayed() && !sends_) {
        storeRelaxed(&tail().wanted,
                     position_ + larger<uint64_t>(divideUp<uint64_t>(end_ - at_, pipe().shape.slotBytes), 1));
      }
      return;
    }
  }

  const Work* work_;
  uint32_t queue_;
  uint32_t message_;
  uint64_t position_;
  uint64_t known_;  ///< The other end's count, when this one last looked.
  uint64_t at_;     ///< Within the message, up to the end of this lane's share.
  uint64_t end_;
  uint64_t label_;
  bool sends_;
  bool mustDrain_;  ///< A relay or a borrower has yet to take what was sent. After that this rank may leave.
};

template <class Work>
WEFT_DEVICE_INLINE void spoilReceived(const Work& work) {
  for (uint32_t index = work.sendingQueues; index < work.queueCount; ++index) {
    for (uint32_t at = work.queues[index].first; at < work.queues[index].end; ++at) {
      spoil(work.messages[at].data, work.messages[at].bytes);
    }
  }
}

}  // namespace weft::detail
