#include "base/backoff.hpp"

#include <condition_variable>

#include "base/per_process.hpp"

namespace weft::detail {

namespace {

struct Nappers {
  std::mutex mutex;
  std::condition_variable alerted;
};

}  // namespace

void Backoff::alertAll() { perProcess<Nappers>().alerted.notify_all(); }

void Backoff::restAlertly() {
  if (Clock::now() - lastWork_ < alert_) return std::this_thread::yield();
  auto& nappers = perProcess<Nappers>();
  std::unique_lock lock(nappers.mutex);
  // An alert that is missed, or a false one, costs only time.
  // NOLINTNEXTLINE(bugprone-spuriously-wake-up-functions)
  if (nappers.alerted.wait_for(lock, nap_) == std::cv_status::no_timeout) noteWork();
}

}  // namespace weft::detail
