#pragma once

#include "algorithms/send_recv/pipe_cursor.hpp"

namespace weft::detail {

/// The queues that one thread of a block serves. It stays with one for as long as that is ready. The cursors of its
/// other queues that have work wait in memory.
template <class Work>
class Poller {
 public:
  using Cursor = PipeCursor<Work>;

  Cursor cursor;
  bool isInPass;

  /// As for a cursor.
  WEFT_DEVICE_INLINE void attach(const Work& work, uint32_t index) {
    const uint32_t senders = work.sendingPollers();
    const bool sends = index < senders;
    work_ = &work;
    first_ = Work::kSharesPollers && !sends ? work.sendingQueues + index - senders : index;
    step_ = sends ? senders : work.pollers() - senders;
    others_ = next_ = 0;
    cursor.attach(work, first_);
  }

  WEFT_DEVICE_INLINE void start() {
    cursor.start();
    if constexpr (Work::kSharesPollers) {
      const uint32_t end = first_ < work_->sendingQueues ? work_->sendingQueues : work_->queueCount;
      // Backwards, since the last is taken up first.
      for (uint32_t queue = first_ + (end - 1 - first_) / step_ * step_; queue != first_; queue -= step_) {
        Cursor fresh{};
        fresh.attach(*work_, queue);
        fresh.start();
        if (fresh.hasWork()) other(others_++) = fresh;
      }
    }
  }

  /// Takes up another queue if this one is done. False once all are.
  WEFT_DEVICE_INLINE bool findWork() {
    if constexpr (Work::kSharesPollers) {
      if (!cursor.hasWork() && others_ > 0) cursor = other(--others_);
    }
    return cursor.hasWork();
  }

  /// Looks for a queue that `isReady`, and makes that the current one.
  template <class Ready>
  WEFT_DEVICE_INLINE bool findReady(Ready isReady) {
    if (isReady(cursor)) return true;
    if constexpr (Work::kSharesPollers) {
      // A look takes a GPU a microsecond, for which the other pollers' pass has to wait.
      for (uint32_t tries = WEFT_ON_GPU ? smaller(others_, 2U) : others_; tries > 0; --tries) {
        next_ = next_ == 0 || next_ > others_ ? others_ - 1 : next_ - 1;
        if (!isReady(other(next_))) continue;
        const Cursor ready = other(next_);
        other(next_) = cursor;
        cursor = ready;
        return true;
      }
    }
    return false;
  }

  template <class Visit>
  WEFT_DEVICE_INLINE void forEachCursor(Visit visit) {
    visit(cursor);
    if constexpr (Work::kSharesPollers) {
      for (uint32_t index = 0; index < others_; ++index) visit(other(index));
    }
  }

 private:
  WEFT_DEVICE_INLINE Cursor& other(uint32_t index) const {
    return work_->cursors[uint64_t{Block::index()} * work_->queueCount + first_ + index * step_];
  }

  const Work* work_;
  uint32_t first_;  ///< Its queues, and its places among the table's cursors, are `step_` apart from here on.
  uint32_t step_;
  uint32_t others_;
  uint32_t next_;
};

}  // namespace weft::detail
