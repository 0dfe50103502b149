#pragma once

#include <chrono>
#include <weft/export.hpp>

namespace weft {

/// While it lives, its thread's long waits call `isInterruptRequested` now and then. That is how Python notices Ctrl-C.
class WEFT_API InterruptCheck {
 public:
  static constexpr std::chrono::milliseconds kPeriod{50};

  InterruptCheck(const InterruptCheck&) = delete;
  InterruptCheck& operator=(const InterruptCheck&) = delete;

  // The static methods apply to the calling thread's innermost check.

  static bool isActive();
  /// Calls `isInterruptRequested` if it is due. The caller must hold no lock that an `abort` needs.
  static void poll();
  /// Whether `isInterruptRequested` has returned true. Set-up has no `abort`, so its waits check this.
  static bool isInterrupted();
  /// Polls, and throws if interrupted. For a loop that has no peers to notify.
  static void throwIfInterrupted();

 protected:
  InterruptCheck();
  virtual ~InterruptCheck();

  /// True ends the waits of set-up, and it is not called again. To end other waits, it aborts their object.
  virtual bool isInterruptRequested() noexcept = 0;

 private:
  InterruptCheck* const outer_;
  std::chrono::steady_clock::time_point nextCheck_;
  bool isInterrupted_ = false;
};

}  // namespace weft
