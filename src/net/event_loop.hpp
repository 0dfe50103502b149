#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/deadline.hpp"
#include "base/file.hpp"

namespace weft::detail {

/// The service thread: one in each process, for as long as anything holds it. Sockets and what belongs to them are
/// touched on this thread alone. It never blocks and never calls the GPU runtime.
class EventLoop {
 public:
  using Task = std::function<void()>;
  using TimerId = std::pair<Clock::time_point, uint64_t>;

  class Watcher {
   public:
    virtual ~Watcher() = default;
    virtual void onReady(uint32_t events) = 0;
    /// The process is exiting in good order.
    virtual void onExit() {}
  };

  static std::shared_ptr<EventLoop> shared();

  /// Runs `task` on the service thread, in the order of posting.
  void post(Task task);
  /// The same, but waits for it and passes on its exception.
  void call(const Task& task);
  /// For destructors: also never throws, and does nothing in a forked child, which has no service thread.
  void tearDown(const Task& task) noexcept;

  // Only on the service thread.

  /// Holds `watcher` until `forget`.
  void watch(const File& file, uint32_t events, std::shared_ptr<Watcher> watcher);
  void rewatch(const File& file, uint32_t events);
  void forget(const File& file);
  TimerId after(Duration delay, Task task);
  /// Does nothing for a timer that has fired or was never set.
  void cancel(const TimerId& timer);
  void announceExit();
  bool watchesNothing() const { return watchers_.empty(); }

 private:
  EventLoop();
  static void release(EventLoop* loop);

  void run();
  int millisecondsToNextTimer() const;
  void runTimers();
  void runPosted();

  const pid_t process_;
  File poller_;
  File wakeUp_;
  std::thread thread_;

  std::mutex mutex_;
  std::vector<Task> posted_;

  std::unordered_map<int, std::shared_ptr<Watcher>> watchers_;
  std::map<TimerId, Task> timers_;
  uint64_t timersMade_ = 0;
  bool stopping_ = false;
  bool ownsItself_ = false;
};

}  // namespace weft::detail
