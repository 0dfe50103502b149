#pragma once

#include "algorithms/send_recv/transfer_list.hpp"

namespace weft::detail {

enum class SingleCopy { None, Made, Failed };

/// Where a block stands in its stripe of one queue. One thread uses it: for each chunk that `isReady`, it calls
/// `begin`, has the move made, and calls `check` and `finish`.
///
/// It keeps indices into `work`, not pointers: then a GPU reads that from its constant bank, not from memory anew after
/// each acquire.
template <class Work>
class PipeCursor {
 public:
  /// Only loads, so that it can come before a look at the fault. After one, a network proxy's memory may be gone.
  WEFT_DEVICE_INLINE void attach(const Work& work, uint32_t queue) {
    work_ = &work;
    queue_ = queue;
    message_ = work.queues[queue].first;
    sends_ = queue < work.sendingQueues;
    position_ = known_ = drainTo_ = 0;
    exposeUntil_ = 0;
    if (!isProxied()) loadCounts();
  }

  WEFT_DEVICE_INLINE void start() {
    if (isProxied()) loadCounts();
    openMessage();
    // See `finish`. The end of the earlier kernel has released that chunk.
    if (!sends_ && holdsLastChunk() && hasMessage()) storeRelaxed(&tail().freed, position_);
  }

  WEFT_DEVICE_INLINE bool hasMessage() const { return message_ < work_->queues[queue_].end; }
  WEFT_DEVICE_INLINE bool hasWork() const { return hasMessage() || drainTo_ != 0; }

  /// The acquires pair with the other end's release in `finish`, or with its network proxy's.
  WEFT_DEVICE_INLINE bool isReady() {
    const uint64_t ahead = sends_ && hasMessage() ? pipe().shape.slots : 0;
    const uint64_t needed = !sends_ ? position_ + 1 : hasMessage() ? position_ + chunkSlots_ : drainTo_;
    if (known_ + ahead < needed) known_ = loadAcquire(sends_ ? &tail().freed : &head().filled);
    return known_ + ahead >= needed;
  }

  WEFT_DEVICE_INLINE Stall stall(const TeamView& team) {
    const Watch watch{pipe().status, team.faulted};
    const uint64_t ownCall = work_->messages[hasMessage() ? message_ : message_ - 1].ownCall;
    // A peer that is in a collective cannot get out of it before this rank has come to it too.
    uint64_t theirCall = 0;
    if (!isProxied() && !team.hasIndependentMessages && hasBegunNextEpoch(team, pipe().peer, theirCall) && !isReady()) {
      recordFault(watch, FaultCause::DifferentCalls, Awaited::Transfer, ownCall, theirCall);
    }
    // A network proxy finds that out for another island.
    if (isProxied() && !team.hasIndependentMessages && Block::index() == 0) {
      storeRelaxed(&tail().stalledCall, ownCall);
      storeRelaxed(&tail().stalledAt, position_ + 1);
    }
    return {watch, Awaited::Transfer, ownCall, 0};
  }

  WEFT_DEVICE_INLINE Move begin() {
    if (!hasMessage()) return {};
    char* slot = pipe().slots + pipe().shape.offsetOf(Block::index(), position_);
    char* data = message().data + at_;
    PipeHead::Label& label = labelsHead().labels[labelIndex()];
    if (!sends_) {
      label_ = loadRelaxed(&label.signature);  // Not needed before the data has been moved.
      return {data, slot, chunkBytes_};
    }
    storeRelaxed(&label.signature, message().signature);
    storeRelaxed(&label.bytes, chunkBytes_);
    return {slot, data, chunkBytes_};
  }

  /// On the CPU, once it is ready. A single copy is quicker, but lasts until the receive. So a message that the pipe
  /// could hold waits for its receive about as long as the copy would take, and is copied if that has not begun by
  /// then.
  template <class SingleCopier>
  bool awaitsReceive(const SingleCopier& copier) {
    constexpr int64_t kLeastNanoseconds = 20'000;
    constexpr uint64_t kBytesPerNanosecond = 8;
    if (!sends_ || !hasMessage() || at_ != 0 || isProxied() || !copier.suits(message()) || mayExpose()) return false;
    const int64_t now = nowNanoseconds();
    if (exposeUntil_ == 0) exposeUntil_ = now + kLeastNanoseconds + static_cast<int64_t>(end_ / kBytesPerNanosecond);
    return now < exposeUntil_;
  }

  /// On the CPU, before `begin`. If it is not `SingleCopy::None`, it has taken the place of that and all that follows.
  /// A peer reads a whole message, and a socket a slot's worth.
  template <class SingleCopier>
  SingleCopy trySingleCopy(const TeamView& team, const SingleCopier& copier) {
    if (!hasMessage()) return SingleCopy::None;
    constexpr uint32_t kLeastForSocket = 4 << 10;
    PipeHead::Label& label = labelsHead().labels[labelIndex()];
    const char*& exposed = labelsHead().exposed[labelIndex()];
    if (sends_) {
      const bool suits = isProxied() ? pipe().peer == Pipe::kOverSocket && chunkBytes_ >= kLeastForSocket
                                     : at_ == 0 && copier.suits(message()) && mayExpose() && copier.exposes(message());
      const bool exposes = suits && !isOverwritten();
      if (exposes || exposed != nullptr) exposed = exposes ? message().data + at_ : nullptr;
      if (!exposes) return SingleCopy::None;
      label = {message().signature, chunkBytes_};
      if (!isProxied()) drainTo_ = position_ + 1;
    } else {
      if (exposed == nullptr) return SingleCopy::None;
      label_ = label.signature;
      if (!check(team) || !copier.copyFromPeer(pipe().peer, exposed, message())) return SingleCopy::Failed;
    }
    if (!isProxied()) {
      at_ = end_;
      chunkSlots_ = 1;
    }
    finish();
    return SingleCopy::Made;
  }

  /// Unless it is null, the move reduces with this.
  WEFT_DEVICE_INLINE const char* addend() const {
    return hasMessage() && message().addend != nullptr ? message().addend + at_ : nullptr;
  }

  WEFT_DEVICE_INLINE Weights weights() const { return message().weights; }

  /// False if the chunk was of another call, which is a fault.
  WEFT_DEVICE_INLINE bool check(const TeamView& team) const {
    if (sends_ || label_ == message().signature) return true;
    recordFault({pipe().status, team.faulted}, FaultCause::DifferentCalls, Awaited::Transfer, message().ownCall,
                label_);
    return false;
  }

  WEFT_DEVICE_INLINE void finish() {
    if (!hasMessage()) {
      drainTo_ = 0;
      return;
    }
    position_ += chunkSlots_;
    storeRelaxed(pipe().positions + Block::index(), position_);
    if (!WEFT_ON_GPU && sends_) knownFreed() = known_;
    // A message of the user's may stay behind with the network proxy, until its receive.
    if (sends_ && isProxied() && work_->kind == PipeKind::Collective) drainTo_ = position_;
    at_ += chunkBytes_;
    if (at_ < end_) {
      openChunk();
    } else {
      ++message_;
      openMessage();
    }
    if (sends_ || !holdsLastChunk() || hasMessage()) storeRelease(sends_ ? &head().filled : &tail().freed, position_);
  }

 private:
  WEFT_DEVICE_INLINE const Pipe& pipe() const { return work_->queues[queue_].pipe; }
  WEFT_DEVICE_INLINE const TransferMessage& message() const { return work_->messages[message_]; }
  WEFT_DEVICE_INLINE PipeHead& head() const { return pipe().heads[Block::index()]; }
  WEFT_DEVICE_INLINE PipeTail& tail() const { return pipe().tails[Block::index()]; }
  WEFT_DEVICE_INLINE PipeHead& labelsHead() const {
    return pipe().heads[pipe().shape.labelOf(Block::index(), position_) / PipeHead::kLabels];
  }
  WEFT_DEVICE_INLINE uint32_t labelIndex() const { return pipe().shape.slotAt(position_) % PipeHead::kLabels; }
  /// A CPU has one stripe. The next one's place keeps `known_` between calls, which saves a cache miss.
  WEFT_DEVICE_INLINE uint64_t& knownFreed() const { return pipe().positions[1]; }
  WEFT_DEVICE_INLINE bool isProxied() const { return pipe().peer < 0; }
  /// A release costs a GPU a microsecond, so the last chunk goes back to a peer only when the next receive starts.
  WEFT_DEVICE_INLINE bool holdsLastChunk() const { return WEFT_ON_GPU && !isProxied(); }

  /// Whether it is no loss that the send waits for its receive.
  bool mayExpose() const {
    return work_->kind == PipeKind::Collective || end_ > pipe().shape.bytes() ||
           loadRelaxed(&tail().wanted) > position_;
  }

  /// Whether a receive of the same work overlaps this send, as when two islands swap a small all-reduce in place.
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
    if (Block::index() >= pipe().shape.stripes) return;
    position_ = loadInBlock(pipe().positions + Block::index());
    if (sends_) known_ = WEFT_ON_GPU ? loadAcquire(&tail().freed) : knownFreed();
  }

  /// Goes on to the next message of which this stripe has a share. The first stripe has one of each, if only an empty
  /// one.
  WEFT_DEVICE_INLINE void openMessage() {
    constexpr uint64_t kShareUnit = 512;
    for (; hasMessage(); ++message_) {
      const uint64_t bytes = message().bytes;
      const uint32_t stripes = pipe().shape.stripesFor(bytes);
      if (Block::index() >= stripes) continue;
      const uint64_t share = stripes == 1 ? bytes : divideUp(bytes, stripes * kShareUnit) * kShareUnit;
      at_ = smaller(bytes, share * Block::index());
      end_ = smaller(bytes, at_ + share);
      if (isProxied() && !sends_) {
        storeRelaxed(&tail().wanted,
                     position_ + larger<uint64_t>(divideUp<uint64_t>(end_ - at_, pipe().shape.slotBytes), 1));
      } else if (!WEFT_ON_GPU && !sends_) {
        storeRelaxed(&tail().wanted, position_ + 1);
      }
      exposeUntil_ = 0;
      return openChunk();
    }
  }

  WEFT_DEVICE_INLINE void openChunk() {
    const PipeShape& shape = pipe().shape;
    chunkBytes_ = static_cast<uint32_t>(smaller<uint64_t>(end_ - at_, shape.chunkBytesAt(position_)));
    chunkSlots_ = chunkBytes_ <= shape.slotBytes ? 1 : divideUp(chunkBytes_, shape.slotBytes);
  }

  const Work* work_;
  uint32_t queue_;
  uint32_t message_;
  uint64_t position_;
  uint64_t known_;  ///< The other end's count, when this one last looked.
  uint64_t at_;     ///< Within the message, up to the end of this stripe's share.
  uint64_t end_;
  uint64_t label_;
  uint64_t drainTo_;  ///< Unless it is 0, a network proxy or a reading peer must take the slots before this, within the
                      ///< call.
  int64_t exposeUntil_;  ///< See `awaitsReceive`.
  uint32_t chunkBytes_;
  uint32_t chunkSlots_;
  bool sends_;
};

template <class Work>
WEFT_DEVICE_INLINE void poisonReceived(const Work& work) {
  for (uint32_t index = work.sendingQueues; index < work.queueCount; ++index) {
    for (uint32_t at = work.queues[index].first; at < work.queues[index].end; ++at) {
      poison(work.messages[at].data, work.messages[at].bytes);
    }
  }
}

}  // namespace weft::detail
