#include <utility>
#include <weft/device/backoff.hpp>
#include <weft/errors.hpp>
#include <weft/interrupt_check.hpp>

namespace weft {

namespace {

thread_local InterruptCheck* activeInterruptCheck = nullptr;

}  // namespace

InterruptCheck::InterruptCheck() : outer_(std::exchange(activeInterruptCheck, this)) { detail::whileWaiting = poll; }

InterruptCheck::~InterruptCheck() { activeInterruptCheck = outer_; }

bool InterruptCheck::isActive() { return activeInterruptCheck != nullptr; }

void InterruptCheck::poll() {
  InterruptCheck* interruptCheck = activeInterruptCheck;
  if (interruptCheck == nullptr || interruptCheck->isInterrupted_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < interruptCheck->nextCheck_) return;
  // Most calls are short, so only their first wait reads the clock.
  if (std::exchange(interruptCheck->nextCheck_, now + kPeriod) == std::chrono::steady_clock::time_point()) return;
  activeInterruptCheck =
      interruptCheck->outer_;  // `isInterruptRequested` may wait too, or ask the check that this one hides.
  interruptCheck->isInterrupted_ = interruptCheck->isInterruptRequested();
  activeInterruptCheck = interruptCheck;
}

bool InterruptCheck::isInterrupted() { return activeInterruptCheck != nullptr && activeInterruptCheck->isInterrupted_; }

void InterruptCheck::throwIfInterrupted() {
  poll();
  if (isInterrupted()) throw Error("set-up was interrupted", ErrorCode::Aborted);
}

}  // namespace weft
