#include "diagnostics/status/reporter.hpp"

#include <weft/utils.hpp>

#include "base/per_process.hpp"
#include "diagnostics/status/port.hpp"

namespace weft::detail {

Reporter::Reporter(Membership& membership, FaultDomain& domain, const Journal& journal,
                   const std::atomic<bool>& isInCall, bool onGpu)
    : membership_(membership), domain_(domain), journal_(journal), isInCall_(isInCall) {
  loop_->call([&] {
    membership_.setStatusSource(this);
    perProcess<StatusPort>().add(*loop_, membership_, onGpu);
  });
}

Reporter::~Reporter() {
  loop_->tearDown([this] {
    perProcess<StatusPort>().remove(membership_);
    membership_.setStatusSource(nullptr);
    while (!clients_.empty()) dismiss(*clients_.begin()->first);
  });
}

void Reporter::reportTo(Link& link) {
  constexpr std::chrono::milliseconds kWatchingTime{200};
  link.handOver(*this);
  const auto answer = [this, &link] {
    link.send(StatusFrame::Report, report(clients_.at(&link)));
    dismiss(link);
  };
  clients_[&link] = {link.shared_from_this(), domain_.askWaits(), journal_.calls(),
                     loop_->after(kWatchingTime, answer)};
}

void Reporter::dismiss(Link& link) {
  link.leave();
  loop_->cancel(clients_.extract(&link).mapped().timer);
}

Bytes Reporter::report(const Client& client) {
  RankStatus status;
  status.host = getHostName(256, '\0');
  status.process = ownProcess();
  status.fault = domain_.peekFault().value_or(Fault()).message;
  status.collectives = journal_.collectives();
  status.isInCall = isInCall_.load(std::memory_order_relaxed);
  status.isMoving = journal_.calls() != client.callsBefore;

  const DomainOptions& options = domain_.options();
  for (const auto& [signature, place] : journal_.latest()) {
    status.calls.push_back({static_cast<uint64_t>(std::max<int64_t>(place, 0)),
                            place < 0 ? static_cast<int>(~place) : -1, options.nameOfCall(signature)});
  }
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*client.query)) {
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
