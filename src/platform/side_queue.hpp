#pragma once

#include "base/deadline.hpp"
#include "platform/gpu.hpp"

namespace weft::detail {

/// A stream for one short job. Queued work cannot be taken back, so what is left when it is dropped is remembered.
class SideQueue {
 public:
  /// `kept` lasts as long as the work does.
  explicit SideQueue(std::unique_ptr<CopyQueue> queue, std::shared_ptr<void> kept = nullptr);
  ~SideQueue();
  SideQueue(const SideQueue&) = delete;
  SideQueue& operator=(const SideQueue&) = delete;

  /// Waits for the work of dropped queues, each of which gets `WEFT_TIMEOUT` once. False if some is still under way.
  static bool finishDropped() noexcept;

  CopyQueue* operator->() const { return work_->queue.get(); }
  /// Waits until it is idle. Throws after `WEFT_TIMEOUT`.
  void drain();

 private:
  struct Work {
    bool isOver() const noexcept;

    std::shared_ptr<void> kept;
    std::unique_ptr<CopyQueue> queue;
    Duration limit;
    std::optional<Deadline> deadline;
  };
  struct Dropped;

  const std::shared_ptr<Work> work_;
};

}  // namespace weft::detail
