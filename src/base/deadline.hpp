#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <weft/device/backoff.hpp>
#include <weft/interrupt_check.hpp>

#include "base/errors.hpp"

namespace weft::detail {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

/// Stands for "no limit", and can still be added to the clock.
inline constexpr std::chrono::hours kForever{24 * 365 * 50};

/// Converts without overflow, however long a user's limit is.
template <class Rep, class Period>
Duration bounded(std::chrono::duration<Rep, Period> limit) {
  return std::chrono::duration<double>(limit) >= kForever ? kForever : std::chrono::duration_cast<Duration>(limit);
}

inline double toSeconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

/// A thread that expects an answer polls this long before it sleeps. Waking takes tens of microseconds, and so does the
/// first launch of a kernel afterwards.
inline constexpr std::chrono::milliseconds kStayAwake{2};

/// A fault, once this thread's wait has been interrupted.
inline std::optional<Fault> interruption(int rank) {
  if (!InterruptCheck::isInterrupted()) return std::nullopt;
  return Fault{ErrorCode::Aborted, text("rank {} was interrupted", rank)};
}

/// Bounds a wait. Every wait of the host for a peer goes through one.
class Deadline {
 public:
  explicit Deadline(Duration limit) : limit_(limit), end_(Clock::now() + limit) {}

  Duration limit() const { return limit_; }
  Duration left() const { return std::max(Duration::zero(), end_ - Clock::now()); }
  bool passed() const { return Clock::now() >= end_; }

  /// Polls a condition that has no notification. False if time ran out; `ready` throws to end the wait early.
  template <class Ready>
  bool poll(Ready ready) const {
    for (uint64_t polls = 1; !ready(); ++polls) {
      if (!rest(polls)) continue;
      if (passed()) return ready();
      if (checksInterrupts()) InterruptCheck::poll();
    }
    return true;
  }

  /// Waits for a condition that another thread signals through `changed`.
  template <class Ready>
  bool wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed, Ready ready) const {
    for (const auto sleepAt = std::min(end_, Clock::now() + kStayAwake); !ready() && Clock::now() < sleepAt;) {
      lock.unlock();
      sched_yield();
      lock.lock();
    }
    while (checksInterrupts() && !passed()) {
      if (changed.wait_until(lock, std::min(end_, Clock::now() + InterruptCheck::kPeriod), ready)) return true;
      lock.unlock();
      InterruptCheck::poll();
      lock.lock();
    }
    return changed.wait_until(lock, end_, ready);
  }

 private:
  /// A brief wait may hold locks that the interrupt check needs, so it skips the check.
  bool checksInterrupts() const { return limit_ > kStayAwake && InterruptCheck::isActive(); }

  Duration limit_;
  Clock::time_point end_;
};

}  // namespace weft::detail
