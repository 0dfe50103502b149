#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace weft::pytorch {

/// Runs tasks in order, on a thread that it starts when it first needs one. Those that it posts must not throw.
class TaskQueue {
 public:
  TaskQueue() = default;
  ~TaskQueue() { close(); }
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;

  /// Runs `task` in this thread and returns true, unless it would have to wait for others. A task's own tasks, as those
  /// of a future's callback, come before all that wait.
  template <class Task>
  bool tryRun(const Task& task) {
    std::unique_lock turn(turn_, std::defer_lock);
    if (!isOwnThread()) {
      turn.lock();
      if (!isIdle()) return false;
    }
    task();
    return true;
  }

  /// Once it is closed, the task runs in this thread.
  void post(std::function<void()> task) {
    std::unique_lock turn(turn_, std::defer_lock);
    if (!isOwnThread()) turn.lock();
    std::unique_lock lock(state_->mutex);
    if (state_->isClosed && isIdle()) {
      lock.unlock();
      return task();
    }
    if (!thread_.joinable() && !state_->isClosed) thread_ = std::thread([state = state_] { serve(*state); });
    ++state_->backlog;
    state_->tasks.push_back(std::move(task));
    state_->changed.notify_one();
  }

  bool isIdle() const { return state_->backlog == 0; }
  /// Whether this is the thread of any queue.
  static bool isInTask() { return current != nullptr; }
  bool isOwnThread() const { return current == state_.get(); }

  /// Lets the tasks finish, and ends the thread.
  void close() {
    std::unique_lock lock(state_->mutex);
    std::thread thread = std::move(thread_);
    state_->isClosed = true;
    state_->changed.notify_one();
    lock.unlock();
    if (!thread.joinable()) return;
    if (isOwnThread()) {
      thread.detach();
    } else {
      thread.join();
    }
  }

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> tasks;
    bool isClosed = false;
    std::atomic<size_t> backlog = 0;  ///< With the task that is running. Its fall releases what that has written.
  };

  static void serve(State& state) {
    current = &state;
    while (true) {
      std::unique_lock lock(state.mutex);
      state.changed.wait(lock, [&] { return state.isClosed || !state.tasks.empty(); });
      if (state.tasks.empty()) return;
      const std::function<void()> task = std::move(state.tasks.front());
      state.tasks.pop_front();
      lock.unlock();
      task();
      --state.backlog;
    }
  }

  static inline thread_local const State* current = nullptr;

  const std::shared_ptr<State> state_ = std::make_shared<State>();
  std::recursive_mutex turn_;  ///< Held while a caller runs a task itself, so that the thread gets none meanwhile.
  std::thread thread_;         ///< Under the state's mutex.
};

}  // namespace weft::pytorch
