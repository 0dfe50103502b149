#pragma once

#include "diagnostics/status/journal.hpp"
#include "diagnostics/status/messages.hpp"
#include "fault/fault_domain.hpp"
#include "membership/membership.hpp"

namespace weft::detail {

/// The same on all ranks.
TeamHeading headingOf(const Membership& membership, bool onGpu);

/// Tells `weft status` what one rank of a team is doing, from the service thread.
class Reporter final : private Membership::StatusSource, private Link::Owner {
 public:
  /// All outlive it.
  Reporter(Membership& membership, FaultDomain& domain, const Journal& journal, std::function<bool()> isInCall,
           bool onGpu);
  ~Reporter() override;

 private:
  struct Client {
    std::shared_ptr<Link> link;
    std::shared_ptr<const uint64_t> query;
    uint64_t callsBefore;
    EventLoop::TimerId timer;
  };

  bool isHealthy() override { return !domain_.hasFault(); }
  void reportTo(Link& link) override;
  void onFrame(Link& /*link*/, Frame /*frame*/) override {}
  void onEnd(Link& link, const LinkEnd& /*end*/) override { dismiss(link); }
  void dismiss(Link& link);
  Bytes report(const Client& client);

  Membership& membership_;
  FaultDomain& domain_;
  const Journal& journal_;
  const std::function<bool()> isInCall_;
  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  std::map<Link*, Client> clients_;
};

}  // namespace weft::detail
