#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/deadline.hpp"

namespace weft::detail {

/// Starts one of the library's threads. It takes no signals, which are the program's business. Throws a `SysError`
/// that names the limits.
std::thread startThread(const std::string& name, std::function<void()> run);

/// Paces a thread that polls for work that nobody can announce, such as a GPU's.
class Backoff {
 public:
  Backoff(Duration alert, Duration nap) : alert_(alert), nap_(nap) {}

  /// Work is likely to come soon, for every thread of the process that uses `restAlertly`.
  static void alertAll();

  void noteWork() { lastWork_ = Clock::now(); }
  /// Yields while more work is likely to follow, and naps after that.
  void rest() const {
    if (Clock::now() - lastWork_ < alert_) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(nap_);
    }
  }
  /// The same, but `alertAll` ends the nap and counts as work.
  void restAlertly();

 private:
  Duration alert_;
  Duration nap_;
  Clock::time_point lastWork_ = Clock::now();
};

}  // namespace weft::detail
