#include "diagnostics/status/reporter.hpp"

#include <weft/utils.hpp>

#include "base/per_process.hpp"
#include "diagnostics/status/port.hpp"

namespace weft::detail {

Reporter::Reporter(Council& council, FaultDomain& domain, const Journal& journal, const std::atomic<bool>& isInCall,
                   bool onGpu)
    : council_(council), domain_(domain), journal_(journal), isInCall_(isInCall) {
  loop_->call([&] {
    council_.setWitness(this);
    perProcess<StatusPort>().add(*loop_, council_, onGpu);
  });
}

Reporter::~Reporter() {
  loop_->tearDown([this] {
    perProcess<StatusPort>().remove(council_);
    council_.setWitness(nullptr);
    while (!visitors_.empty()) dismiss(*visitors_.begin()->first);
  });
}

void Reporter::reportTo(Link& link) {
  constexpr std::chrono::milliseconds kWatchingTime{200};
  link.handOver(*this);
  const auto answer = [this, &link] {
    link.send(StatusFrame::Report, report(visitors_.at(&link)));
    dismiss(link);
  };
  visitors_[&link] = {link.shared_from_this(), domain_.askWaits(), journal_.calls(),
                      loop_->after(kWatchingTime, answer)};
}

void Reporter::dismiss(Link& link) {
  link.leave();
  loop_->cancel(visitors_.extract(&link).mapped().timer);
}

Bytes Reporter::report(const Visitor& visitor) {
  RankStatus status;
  status.host = getHostName(256, '\0');
  status.process = ownProcess();
  status.fault = domain_.peekFault().value_or(Fault()).message;
  status.collectives = journal_.collectives();
  status.isInCall = isInCall_.load(std::memory_order_relaxed);
  status.isMoving = journal_.calls() != visitor.callsBefore;

  const DomainOptions& options = domain_.options();
  for (const auto& [signature, place] : journal_.latest()) {
    status.calls.push_back({static_cast<uint64_t>(std::max<int64_t>(place, 0)),
                            place < 0 ? static_cast<int>(~place) : -1, options.nameOfCall(signature)});
  }
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*visitor.question)) {
    if (status.waits.size() == kMaxReportedWaits) break;
    const bool namesCall = wait.awaited == Awaited::Call || wait.awaited == Awaited::Transfer;
    const std::string call = namesCall ? options.nameOfCall(wait.expected) : "";
    status.waits.push_back(
        {wait.peer.rank, toSeconds(wait.duration),
         namesCall ? "its part in " + call : describeAwaited(wait.awaited, wait.expected, wait.seen, options), call});
  }
  return serializeReport(status);
}

}  // namespace weft::detail
