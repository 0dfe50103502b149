#include "channel/proxy_thread.hpp"

#include <utility>

#include "base/errors.hpp"
#include "base/settings.hpp"
#include "base/thread.hpp"

namespace weft::detail {

namespace {

/// Long enough to bridge the compute between two steps of a model.
constexpr std::chrono::milliseconds kAlert{20};
/// The first request after a pause waits for this at most, and waking this often takes a few percent of a core.
constexpr std::chrono::microseconds kNap{300};

thread_local const ProxyThread* runningProxy = nullptr;

}  // namespace

void ProxyThread::start(bool blocking) {
  if (runningProxy == this) return;
  const std::scoped_lock lock(mutex_);
  Phase seen = Phase::Running;
  phase_.compare_exchange_strong(seen, Phase::StartedAgain);
  if (seen == Phase::Ended || stopping_) {
    if (thread_.joinable()) thread_.join();
    stopping_ = false;
    phase_ = Phase::Beginning;
    try {
      thread_ = startThread("weft-proxy", [this] { run(); });
    } catch (const SysError&) {
      phase_ = Phase::Ended;
      throw;
    }
  }
  if (blocking && !Deadline(settings::kTimeout.seconds()).poll([this] { return phase_ != Phase::Beginning; })) {
    throwError(ErrorCode::Timeout, "the proxy's thread did not finish its threadInit within WEFT_TIMEOUT");
  }
}

void ProxyThread::stop() noexcept {
  if (runningProxy == this) return stopping_.store(true);
  if (InterruptCheck::isActive()) {  // A join would not keep it.
    stopping_ = true;
    Deadline(kForever).poll([this] { return phase_ == Phase::Ended || !stopping_; });
  }
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  if (thread_.joinable()) thread_.join();
}

void ProxyThread::run() {
  runningProxy = this;
  work_->begin();
  phase_ = Phase::Running;
  Backoff backoff(kAlert, kNap);
  for (bool windingDown = false;;) {
    if (stopping_ && !std::exchange(windingDown, true)) work_->windDown();
    if (phase_ == Phase::StartedAgain) phase_ = Phase::Running;
    const Work::Turn turn = work_->takeTurn();
    if (turn == Work::Turn::Finished) {
      Phase running = Phase::Running;
      if (phase_.compare_exchange_strong(running, Phase::Ended)) return;
      if (stopping_) break;
    }
    if (turn == Work::Turn::Idle) {
      backoff.restAlertly();
    } else {
      backoff.noteWork();
    }
  }
  phase_ = Phase::Ended;
}

}  // namespace weft::detail
