#pragma once

#include <condition_variable>
#include <list>
#include <thread>

#include "base/per_process.hpp"
#include "transport/tcp/frames.hpp"

namespace weft::detail::ib {

/// Has a job done on the thread that looks after the process's NIC queues: every 20 ms, since nobody else may be
/// looking for their errors, and without pause for as long as it is not `Asleep`. The job does not throw or wait.
class ProgressThread {
 public:
  explicit ProgressThread(std::function<Flow()> job);
  /// Waits for a turn that is under way.
  ~ProgressThread();
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  /// Gives it a turn soon.
  void wake();

 private:
  class Thread;

  const std::function<Flow()> job_;
  std::atomic<bool> isDue_ = true;  ///< Orders nothing: jobs have locks of their own.
  const std::shared_ptr<Thread> thread_;
};

}  // namespace weft::detail::ib
