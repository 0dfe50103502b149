#include "team/executor/stream_hold.hpp"

#include "base/log.hpp"
#include "platform/cells.hpp"

namespace weft::detail {

StreamHold::StreamHold(Device device, std::shared_ptr<FaultDomain> domain, Duration limit)
    : flags_(std::static_pointer_cast<HoldFlags>(allocateHostCell(device))), domain_(std::move(domain)), limit_(limit) {
  loop_->call([this] { monitor(); });
}

StreamHold::~StreamHold() {
  release();
  loop_->tearDown([this] { loop_->cancel(monitoring_); });
}

bool StreamHold::isHolding() const {
  return loadRelaxed(&flags_->isHolding) != 0 && loadRelaxed(&flags_->isReleased) == 0;
}

void StreamHold::release() { storeRelaxed(&flags_->isReleased, 1); }

void StreamHold::monitor() {
  constexpr Duration kPeriod = std::chrono::milliseconds(500);
  if (const std::optional<Fault> fault = isHolding() ? domain_->peekFault() : std::nullopt) {
    const std::string& name = domain_->options().ownName;
    if (held_ == Duration::zero()) {
      log(LogLevel::Warning, text("{}: a failed call holds its stream until the program aborts, shrinks or destroys "
                                  "the communicator. Otherwise the process ends in {} s",
                                  name, toSeconds(limit_)));
    }
    if (held_ >= limit_) {
      printError(text("{} ends, because a failed call has held its stream for {} s: {}", name, toSeconds(limit_),
                      fault->message));
      flushLog();
      _exit(1);  // `exit` would release the stream while other threads still use its results.
    }
    held_ += kPeriod;
  }
  // All holds poll at the same instants, so that many cost one wake-up.
  monitoring_ = loop_->after(kPeriod - Clock::now().time_since_epoch() % kPeriod, [this] { monitor(); });
}

}  // namespace weft::detail
