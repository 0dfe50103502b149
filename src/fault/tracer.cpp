#include "fault/tracer.hpp"

namespace weft::detail {

namespace {

/// A waiting thread may need this long to get a core or its turn on a GPU, and so to answer.
constexpr Duration kTimeToAnswer = std::chrono::milliseconds(250);

}  // namespace

Tracer::Tracer(FaultDomain& domain, EventLoop& loop, const Complaint& complaint)
    : domain_(domain),
      loop_(loop),
      question_(domain.askWaits()),
      inquiry_(loop, *this, domain.options().rank, complaint,
               std::clamp(complaint.limit / 2, Duration::zero(), kTimeToAnswer)) {}

void Tracer::follow(const Route& route) {
  routes_.emplace(route.rank, route);
  inquiry_.ask(route.rank);
}

std::vector<int> Tracer::awaitedFor(Duration least) {
  std::vector<int> peers;
  for (const FaultDomain::Wait& wait : domain_.waitsSince(*question_)) {
    if (wait.duration < least) continue;
    routes_.emplace(wait.peer.rank, wait.peer);
    peers.push_back(wait.peer.rank);
  }
  return peers;
}

void Tracer::passOn(int peer, const Complaint& complaint, Receipt receipt) {
  const Route& route = routes_.at(peer);
  // The end of a peer is news by itself.
  const auto done = [receipt = std::move(receipt)](const Frame* answer, const LinkEnd* end) {
    if (answer != nullptr) return receipt(answer->as<ServiceFrame>() == ServiceFrame::Done);
    if (end->kind == LinkEnd::Kind::Left || end->isRefused) receipt(true);
  };
  queries_.emplace_back(loop_, route.address, LinkOptions{route.key, Inquiry::kLimit, 0}, ServiceFrame::Complaint,
                        Writer().put(route.endpoints).putRaw(complaint.serialize()).take(), done);
}

}  // namespace weft::detail
