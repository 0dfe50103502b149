#include "fault/open_domains.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "fault/bare_waits.hpp"
#include "fault/fault_domain.hpp"

namespace weft::detail {

void OpenDomains::add(FaultDomain& domain) {
  [[maybe_unused]] static const int kRegistered = std::atexit(finalizeFaultsAtExit);
  auto& bareWaits = perProcess<BareWaits>();
  const std::scoped_lock lock(mutex_);
  if (bareWaits.statusOfCpu().notifyHost == nullptr) {
    bareWaits.statusOfCpu().notifyHost = [] { perProcess<OpenDomains>().review(); };
  }
  if (bareWaits.hasFault()) {
    for (FaultDomain* each : domains_) each->hasFault();
    bareWaits.clearFault();
  }
  domains_.push_back(&domain);
  configureBareWaits();
}

void OpenDomains::remove(FaultDomain& domain) {
  const std::scoped_lock lock(mutex_);
  std::erase(domains_, &domain);
  configureBareWaits();
}

void OpenDomains::review() {
  const std::scoped_lock lock(mutex_);
  configureBareWaits();
}

void OpenDomains::configureBareWaits() {
  Duration longest{};
  bool hasFailed = false;
  bool hasHealthy = false;
  for (FaultDomain* domain : domains_) {
    longest = std::max(longest, domain->timeout());
    const bool hasFault = domain->hasFault();
    if (!domain->options().hasPeers) continue;
    hasFailed = hasFailed || hasFault;
    hasHealthy = hasHealthy || !hasFault;
  }
  // While one is healthy, a wait may be for one of its peers.
  perProcess<BareWaits>().configure(longest, hasFailed && !hasHealthy);
}

void OpenDomains::finalizeFaultsAtExit() {
  auto& open = perProcess<OpenDomains>();
  Deadline(2 * RootCauseSearch::kLimit).poll([&] {
    const std::scoped_lock lock(open.mutex_);
    return std::ranges::count_if(open.domains_, &FaultDomain::awaitsVerdict) == 0;
  });
  flushLog();
}

std::vector<FaultDomain*> OpenDomains::all() {
  const std::scoped_lock lock(mutex_);
  return domains_;
}

}  // namespace weft::detail
