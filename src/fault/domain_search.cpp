#include "fault/domain_search.hpp"

namespace weft::detail {

namespace {

/// A waiting thread may need this long to get a core or its turn on a GPU, and so to answer.
constexpr Duration kTimeToAnswer = std::chrono::milliseconds(250);

}  // namespace

DomainSearch::DomainSearch(FaultDomain& domain, EventLoop& loop, const TimeoutReport& timeoutReport)
    : domain_(domain),
      loop_(loop),
      query_(domain.askWaits()),
      search_(loop, *this, domain.options().rank, timeoutReport,
              std::clamp(timeoutReport.limit / 2, Duration::zero(), kTimeToAnswer)) {}

void DomainSearch::follow(const Route& route) {
  routes_.emplace(route.rank, route);
  search_.ask(route.rank);
}

std::vector<int> DomainSearch::awaitedFor(Duration least) {
  std::vector<int> peers;
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*query_)) {
    if (wait.duration < least) continue;
    routes_.emplace(wait.peer.rank, wait.peer);
    peers.push_back(wait.peer.rank);
  }
  return peers;
}

void DomainSearch::passOn(int peer, const TimeoutReport& timeoutReport, Receipt receipt) {
  const Route& route = routes_.at(peer);
  // The end of a peer is news by itself.
  const auto done = [receipt = std::move(receipt)](const Frame* answer, const LinkEnd* end) {
    if (answer != nullptr) return receipt(answer->as<ServiceFrame>() == ServiceFrame::Done);
    if (end->kind == LinkEnd::Kind::Left || end->isRefused) receipt(true);
  };
  queries_.emplace_back(loop_, route.address, LinkOptions{route.key, RootCauseSearch::kLimit, 0},
                        ServiceFrame::TimeoutReport,
                        Writer().put(route.endpoints).putRaw(timeoutReport.serialize()).take(), done);
}

}  // namespace weft::detail
