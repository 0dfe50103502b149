#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "base/thread.hpp"

namespace weft::detail {

/// The thread of a `Proxy` or a `ProxyService`. Devices cannot wake it, so it polls, and naps when they ask for
/// nothing.
class ProxyThread {
 public:
  /// Its methods run on the thread, and do not throw.
  class Work {
   public:
    enum class Turn { Idle, Busy, Finished };

    virtual ~Work() = default;
    virtual void begin() {}
    virtual Turn takeTurn() = 0;
    /// From now on `takeTurn` works towards `Finished`.
    virtual void windDown() = 0;
  };

  explicit ProxyThread(std::unique_ptr<Work> work) : work_(std::move(work)) {}
  ~ProxyThread() { stop(); }
  ProxyThread(const ProxyThread&) = delete;
  ProxyThread& operator=(const ProxyThread&) = delete;

  /// With `blocking`, waits for `begin`.
  void start(bool blocking);
  /// Waits for the thread, unless it is the caller.
  void stop() noexcept;

 private:
  enum class Phase {
    Beginning,
    Running,
    StartedAgain,  ///< During this turn. If that turns out to be the last, the thread goes on.
    Ended,
  };

  void run();

  const std::unique_ptr<Work> work_;
  std::atomic<bool> stopping_ = false;  ///< Publishes the requests made before `stop`.
  std::atomic<Phase> phase_ = Phase::Ended;

  std::mutex mutex_;
  std::thread thread_;
};

}  // namespace weft::detail
