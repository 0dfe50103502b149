#pragma once

#include <functional>
#include <string>
#include <thread>

#include "base/deadline.hpp"

namespace weft::detail {

/// Starts one of the library's threads. It blocks signals, so that they go to the program's threads. Throws a
/// `SysError` that names the limits.
std::thread startThread(const std::string& name, std::function<void()> run);

/// Paces a polling thread whose work comes without a notification, such as a GPU's requests.
class Backoff {
 public:
  Backoff(Duration alert, Duration nap) : alert_(alert), nap_(nap) {}

  /// Wakes every thread of the process that sleeps in `restAlertly`, because work is likely to come soon.
  static void alertAll();

  void noteWork() { lastWork_ = Clock::now(); }
  /// Yields until `alert` has passed since the last work, and after that sleeps for `nap`.
  void rest() {
    if (Clock::now() - lastWork_ < alert_) {
      yield();
    } else {
      std::this_thread::sleep_for(nap_);
    }
  }
  /// The same, but `alertAll` ends the sleep and counts as work.
  void restAlertly();

 private:
  void yield();

  Duration alert_;
  Duration nap_;
  Clock::time_point lastWork_ = Clock::now();
  Clock::time_point crowdedUntil_;
};

}  // namespace weft::detail
