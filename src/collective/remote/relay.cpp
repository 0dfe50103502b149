#include "collective/remote/relay.hpp"

#include "collective/gather_bytes.hpp"
#include "collective/schedule/schedule.hpp"

namespace weft::detail {

class Relay::Work final : public ProxyThread::Work {
 public:
  Work(Relay& relay, uint32_t thread) : relay_(relay), thread_(thread) {}

  Turn takeTurn() override { return isOver_ ? Turn::Finished : relay_.advance(thread_) ? Turn::Busy : Turn::Idle; }
  void windDown() override { isOver_ = true; }  // A kernel ends only when what it sent has been taken.

 private:
  Relay& relay_;
  const uint32_t thread_;
  bool isOver_ = false;
};

Relay::Relay(const Census& census, const Topology& topology, const Communicator& communicator,
             std::shared_ptr<FaultDomain> domain)
    : census_(census), topology_(topology), context_(communicator.context()), domain_(std::move(domain)) {
  roster_ = gatherBytes(*communicator.bootstrap(), "open an endpoint", [&] {
    endpoint_ = makeEndpoint({Transport::Auto, census.device}, census.spansHosts() ? Reach::AnyHost : Reach::ThisHost);
    return endpoint_.serialize();
  });
  Service& service = *inside(endpoint_).service;
  const EndpointPair withAll{inside(endpoint_).address.id, {}};
  complaints_ = service.subscribe(withAll, {[this](const Complaint& complaint) { domain_->inquire(complaint); }});
  watchers_.emplace(domain_, census.device, "another island",
                    [&service, withAll](const Fault& fault) { service.notify(withAll, fault); });
  // Through this ring a fault reaches every island.
  if (topology.indexOf(census.rank) != 0) return;
  for (const int distance : {1, topology.islands() - 1}) {
    linkTo(topology.members((topology.islandOf(census.rank) + distance) % topology.islands()).front());
  }
}

const Pipe& Relay::pipeFor(int peer, bool sends, uint64_t bytes) {
  const RemoteLink& link = linkTo(peer);
  if (!census_.shape.onGpu) return link.pipe(sends);
  while (threads_.size() < link.threadsFor(bytes)) {
    threads_.emplace_back(std::make_unique<Work>(*this, threads_.size())).start(false);
  }
  Backoff::alertAll();
  return link.pipe(sends);
}

bool Relay::advance(uint32_t thread) {
  if (domain_->hasFault() || isAdding_.load(std::memory_order_relaxed)) return false;
  const std::shared_lock lock(mutex_);
  bool moved = false;
  for (const auto& [peer, link] : links_) moved = link->advance(thread) || moved;
  return moved;
}

RemoteLink& Relay::linkTo(int peer) {
  if (const auto found = links_.find(peer); found != links_.end()) return *found->second;
  constexpr uint32_t kRdmaLanes = Service::kMaxLanes;
  auto link = std::make_unique<RemoteLink>(RemoteLink::Options{context_,
                                                               endpoint_,
                                                               endpointOf(peer),
                                                               {domain_, text("rank {}", peer), peer},
                                                               census_.rank < peer,
                                                               shapeOf(peer, census_.tcpStreams, 64 << 10),
                                                               shapeOf(peer, kRdmaLanes, 32 << 10)});
  exposed_.push_back(link->exposed());
  isAdding_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  isAdding_.store(false, std::memory_order_relaxed);
  return *(links_[peer] = std::move(link));
}

/// A rank has few partners. With all others it may need a link too, so those share a budget.
PipeShape Relay::shapeOf(int peer, uint32_t lanes, uint32_t leastShare) const {
  constexpr uint64_t kBudget = 256 << 20;
  constexpr uint32_t kLeastSlot = 4 << 10;
  constexpr uint32_t kSlot = 128 << 10;
  static_assert(kMaxWholeBytes <= (kMaxPipeSlots - 1) * kSlot, "a whole message and the call check fit in a lane");
  // The CPU has one lane, so its slots can be longer, which saves system calls.
  PipeShape shape{census_.shape.onGpu ? kSlot : 4 * kSlot, leastShare,
                  static_cast<uint16_t>(std::min(lanes, census_.shape.maxBlocks)), kMaxPipeSlots};
  if (topology_.arePartners(census_.rank, peer)) return shape;
  while (2 * shape.bytes() * topology_.ranks() > kBudget && shape.slotBytes > kLeastSlot) {
    shape.lanes > 1 ? shape.lanes /= 2 : shape.slotBytes /= 2;
  }
  return shape;
}

}  // namespace weft::detail
