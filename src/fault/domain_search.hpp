#pragma once

#include "fault/fault_domain.hpp"
#include "net/link.hpp"

namespace weft::detail {

/// A fault domain's part in an `RootCauseSearch`: it asks the devices whom they wait for, and goes to those ranks'
/// services.
class DomainSearch final : private RootCauseSearch::Rank {
 public:
  DomainSearch(FaultDomain& domain, EventLoop& loop, const TimeoutReport& timeoutReport);

  void follow(const Route& route);

 private:
  std::vector<int> awaitedFor(Duration least) override;
  void passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) override;
  void conclude(const Fault& verdict) override { domain_.adopt(verdict); }

  FaultDomain& domain_;
  EventLoop& loop_;
  const std::shared_ptr<const uint64_t> query_;
  std::map<int, Route> routes_;
  std::list<Query> queries_;
  RootCauseSearch search_;
};

}  // namespace weft::detail
