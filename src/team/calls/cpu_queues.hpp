#pragma once

#include <future>
#include <map>

#include "net/event_loop.hpp"
#include "team/executor/executor.hpp"

namespace weft::detail {

/// What streams are to a GPU: threads that run a CPU team's calls while their caller goes on. Each queue gets one when
/// it first needs it. Only the caller's thread uses this, except for `isIdle`.
class CpuQueues {
 public:
  /// Runs `work` after all that has been posted to any of the queues.
  std::shared_future<void> post(QueueList queues, std::function<void()> work) {
    Queue& first = queues_[queues.front()];
    if (!first.thread) first.thread = EventLoop::start("weft-calls", {kSpin, {}});
    std::vector<std::shared_future<void>> earlier;
    for (const int index : queues) earlier.push_back(queues_[index].latest);
    const auto task = std::make_shared<std::packaged_task<void()>>(std::move(work));
    std::shared_future<void> done = task->get_future();
    ++unfinished_;
    first.thread->post([this, task, earlier = std::move(earlier)] {
      for (const std::shared_future<void>& each : earlier) {
        if (each.valid()) each.wait();
      }
      (*task)();
      --unfinished_;
    });
    for (const int index : queues) queues_[index].latest = done;
    return done;
  }

  /// These two wait for the work that has been posted, which has its own time limit.
  void finish(QueueList queues) {
    if (isIdle()) return;
    for (const int index : queues) Deadline(kForever).poll([&] { return isOver(queues_[index].latest); });
  }
  void finishAll() const {
    Deadline(kForever).poll([this] { return isIdle(); });
  }

  bool isIdle() const { return unfinished_ == 0; }
  static bool isOver(const std::shared_future<void>& work) {
    return !work.valid() || work.wait_for(Duration::zero()) == std::future_status::ready;
  }

 private:
  static constexpr std::chrono::microseconds kSpin{50};

  struct Queue {
    std::shared_ptr<EventLoop> thread;
    std::shared_future<void> latest;
  };

  std::atomic<uint64_t> unfinished_ = 0;  ///< Its fall releases what the work has written.
  std::map<int, Queue> queues_;
};

}  // namespace weft::detail
