#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>
#include <vector>
#include <weft/export.hpp>

#include "base/file.hpp"
#include "base/thread.hpp"

namespace weft::detail {

/// How long an exiting process waits for its peers, for its data and again for its goodbyes.
inline constexpr std::chrono::seconds kTimeToExit{2};

/// A thread that waits for sockets, timers and tasks, for as long as anything holds it.
class EventLoop {
 public:
  using Task = std::function<void()>;
  using TimerId = std::pair<Clock::time_point, uint64_t>;

  /// How long it polls after a piece of work, so that the next needs no wake-up.
  struct Spin {
    Duration afterTask;
    Duration afterEvent;
  };

  class Watcher {
   public:
    virtual ~Watcher() = default;
    virtual void onReady(uint32_t events) = 0;
    /// The process is exiting in good order.
    virtual void onExit() {}
  };

  /// The service thread: one in each process. Links and what belongs to them are touched on it alone. It never blocks
  /// and never calls the GPU runtime.
  static std::shared_ptr<EventLoop> shared();
  static std::shared_ptr<EventLoop> start(const std::string& name, Spin spin);

  /// Runs `task` on the loop's thread, in the order of posting.
  void post(Task task);
  /// The same, but waits for it and passes on its exception.
  void call(const Task& task);
  /// For destructors: also never throws, and does nothing in a forked child, which has no such thread.
  void tearDown(const Task& task) noexcept;

  // Only on the loop's thread.

  /// Holds `watcher` until `forget`.
  void watch(const File& file, uint32_t events, std::shared_ptr<Watcher> watcher);
  void rewatch(const File& file, uint32_t events);
  void forget(const File& file);
  /// Calls `watcher` again without an event: at once if it `progressed`, else at a pace that slows down.
  void revisit(std::shared_ptr<Watcher> watcher, bool progressed);
  TimerId after(Duration delay, Task task);
  /// Does nothing for a timer that has fired or was never set.
  void cancel(const TimerId& timer);
  void announceExit();
  bool watchesNothing() const { return watchers_.empty(); }

 private:
  EventLoop(const std::string& name, Spin spin);
  static void release(EventLoop* loop);

  void run();
  int chooseWait();
  int millisecondsToNextTimer() const;
  void runRevisits();
  void runTimers();
  void runPosted();

  const pid_t process_;
  const Spin spin_;
  File poller_;
  File wakeUp_;
  std::thread thread_;

  std::mutex mutex_;
  std::vector<Task> posted_;
  bool sleeping_ = false;

  std::unordered_map<int, std::shared_ptr<Watcher>> watchers_;
  std::set<std::shared_ptr<Watcher>> revisits_;
  Backoff backoff_{std::chrono::milliseconds(2), std::chrono::microseconds(100)};
  Clock::time_point awakeUntil_;
  bool worked_ = false;  ///< In the latest turn.
  std::map<TimerId, Task> timers_;
  uint64_t timersMade_ = 0;
  bool stopping_ = false;
  bool ownsItself_ = false;
};

/// A program may exit without destroying its objects. This tells its peers that it has not crashed, and ends all links.
WEFT_API void sayGoodbyeAtExit();

}  // namespace weft::detail
