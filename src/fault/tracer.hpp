#pragma once

#include "fault/fault_domain.hpp"
#include "net/query.hpp"

namespace weft::detail {

/// A fault domain's part in an `Inquiry`: it asks the devices whom they wait for, and goes to those ranks' services.
class Tracer final : private Inquiry::Rank {
 public:
  Tracer(FaultDomain& domain, EventLoop& loop, const Complaint& complaint);

  void follow(const Route& route);

 private:
  std::vector<int> awaitedFor(Duration least) override;
  void passOn(int peer, const Complaint& complaint, Receipt receipt) override;
  void conclude(const Fault& verdict) override { domain_.adopt(verdict); }

  FaultDomain& domain_;
  EventLoop& loop_;
  const std::shared_ptr<const uint64_t> question_;
  std::map<int, Route> routes_;
  std::list<Query> queries_;
  Inquiry inquiry_;
};

}  // namespace weft::detail
