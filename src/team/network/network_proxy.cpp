#include "team/network/network_proxy.hpp"

#include "base/log.hpp"
#include "bootstrap/collectives.hpp"

namespace weft::detail {

class NetworkProxy::Work final : public ProxyThread::Work {
 public:
  Work(NetworkProxy& networkProxy, uint32_t thread) : networkProxy_(networkProxy), thread_(thread) {}

  Turn takeTurn() override {
    return isOver_ ? Turn::Finished : networkProxy_.advance(thread_) ? Turn::Busy : Turn::Idle;
  }
  void windDown() override { isOver_ = true; }

 private:
  NetworkProxy& networkProxy_;
  const uint32_t thread_;
  bool isOver_ = false;
};

class NetworkProxy::BacklogWork final : public ProxyThread::Work {
 public:
  explicit BacklogWork(NetworkProxy& networkProxy) : networkProxy_(networkProxy) {}

  Turn takeTurn() override {
    if (isOver_ || networkProxy_.domain_->hasFault()) return Turn::Finished;
    const std::optional<bool> moved = networkProxy_.tryAdvance();
    if (moved == true) return Turn::Busy;
    return !moved || networkProxy_.hasBacklog() ? Turn::Idle : Turn::Finished;
  }
  void windDown() override { isOver_ = true; }

 private:
  NetworkProxy& networkProxy_;
  bool isOver_ = false;
};

NetworkProxy::NetworkProxy(const TeamInfo& teamInfo, const Topology& topology, const Communicator& communicator,
                           std::shared_ptr<FaultDomain> domain)
    : teamInfo_(teamInfo), topology_(topology), context_(communicator.context()), domain_(std::move(domain)) {
  roster_ = gatherBytes(*communicator.bootstrap(), "open an endpoint", [&] {
    endpoint_ =
        makeEndpoint({Transport::Auto, teamInfo.device}, teamInfo.spansHosts() ? Reach::AnyHost : Reach::ThisHost);
    return endpoint_.serialize();
  });
  EndpointServer& server = *inside(endpoint_).server;
  const EndpointPair withAll{inside(endpoint_).address.id, {}};
  timeoutReports_ = server.subscribe(
      withAll, {[this](const TimeoutReport& timeoutReport) { domain_->searchRootCause(timeoutReport); }});
  watchers_.emplace(domain_, teamInfo.device, "another island",
                    [&server, withAll](const Fault& fault) { server.notify(withAll, fault); });
  // Through this ring a fault reaches every island.
  for (const int distance : {1, topology.islands() - 1}) {
    const int island = (topology.islandOf(teamInfo.rank) + distance) % topology.islands();
    if (topology.indexOf(teamInfo.rank) == 0) pipesWith(topology.members(island).front(), PipeKind::Collective);
  }
  log(LogLevel::Debug, text("rank {} has a share of {} cores, so its network threads number at most {}", teamInfo.rank,
                            teamInfo.cores, threadCount_));
  if (!teamInfo.shape.onGpu) threads_.try_emplace(0, std::make_unique<BacklogWork>(*this));
  exitListEntry_.emplace(this);
}

void NetworkProxy::atExit(const std::set<NetworkProxy*>& all) {
  for (NetworkProxy* each : all) each->flush(/*isExiting=*/true);
}

const Pipe& NetworkProxy::pipeFor(int peer, bool sends, PipeKind kind, uint64_t bytes) {
  const RemotePipes& pipes = pipesWith(peer, kind);
  if (!teamInfo_.shape.onGpu) return pipes.pipe(sends);
  for (uint32_t stripe = 0; stripe < pipes.pipe(sends).shape.stripesFor(bytes); ++stripe) {
    const uint32_t thread = pipes.threads().of(stripe);
    if (threads_.contains(thread)) continue;
    threads_.try_emplace(thread, std::make_unique<Work>(*this, thread)).first->second.start(false);
  }
  Backoff::alertAll();
  return pipes.pipe(sends);
}

bool NetworkProxy::advance(uint32_t thread) {
  if (domain_->hasFault() || isAdding_.load(std::memory_order_relaxed)) return false;
  const std::shared_lock lock(mutex_);
  bool moved = false;
  for (const auto& [peer, link] : links_) moved = link->advance(thread) || moved;
  return moved;
}

std::optional<bool> NetworkProxy::tryAdvance() {
  if (drivers_.load(std::memory_order_relaxed) > 0) return std::nullopt;
  const std::unique_lock lock(drivingMutex_, std::try_to_lock);
  return lock ? std::optional(advance(0)) : std::nullopt;
}

bool NetworkProxy::drive(const Transfers& transfers, const std::function<bool()>& wait) {
  const bool succeeded = wait();
  // Also after a fault, since another thread may still be sending from the caller's buffers.
  ++drivers_;
  std::unique_lock lock(drivingMutex_);
  --drivers_;
  if (!succeeded || transfers.kind != PipeKind::Message) return succeeded;

  std::vector<RemotePipes*> used;
  for (const Transfer& each : transfers.list) {
    if (!each.sends || topology_.islandOf(each.peer) == topology_.islandOf(teamInfo_.rank)) continue;
    const std::shared_lock reading(mutex_);
    RemotePipes* pipes = links_.at(each.peer)->pipes(PipeKind::Message);
    if (pipes->hasBacklog()) used.push_back(pipes);
  }
  if (used.empty()) return true;
  const auto isSent = [&] { return std::ranges::none_of(used, &RemotePipes::hasNewBacklog); };
  // A receiver that takes nothing for this long is most likely not in its call. Connecting takes longer.
  const std::chrono::milliseconds pause{std::ranges::any_of(used, &RemotePipes::hasFirstBacklog) ? 100 : 1};
  for (bool moves = true; moves && !isSent() && !domain_->hasFault();) {
    moves = Deadline(pause).poll([&] { return advance(0) || isSent(); });
  }
  if (domain_->hasFault()) return isSent();
  for (RemotePipes* pipes : used) pipes->detachBacklog();
  lock.unlock();
  try {
    if (hasBacklog()) threads_.at(0).start(false);
  } catch (const BaseError& error) {
    domain_->raise({ErrorCode::SystemError,
                    text("{} cannot deliver its messages: {}", domain_->options().ownName, messageOf(error))});
    return false;
  }
  return true;
}

bool NetworkProxy::hasBacklog() { return findBacklog().has_value(); }

void NetworkProxy::flush(bool isExiting) noexcept {
  const Deadline deadline(isExiting ? domain_->timeout() : domain_->timeoutForRanks());
  const Clock::time_point start = Clock::now();
  std::optional<int> peer;
  const bool isFlushed = deadline.poll([&] {
    peer = findBacklog();
    if (!peer || domain_->hasFault()) return true;
    const std::shared_lock lock(mutex_);
    links_.at(*peer)->pipes(PipeKind::Message)->reportBacklog(Clock::now() - start);
    return false;
  });
  if (isFlushed) return;
  domain_->raise({ErrorCode::Timeout,
                  text("{} is late: {} has waited {} s for it to receive its last messages", domain_->names().of(*peer),
                       domain_->options().ownName, toSeconds(deadline.limit())),
                  *peer});
}

std::optional<int> NetworkProxy::findBacklog() {
  const std::shared_lock lock(mutex_);
  for (const auto& [peer, link] : links_) {
    const RemotePipes* messages = link->pipes(PipeKind::Message);
    if (messages != nullptr && messages->hasBacklog()) return peer;
  }
  return std::nullopt;
}

RemotePipes& NetworkProxy::pipesWith(int peer, PipeKind kind) {
  const std::scoped_lock lock(openingMutex_);
  RemoteLink& link = linkTo(peer);
  if (RemotePipes* open = link.pipes(kind)) return *open;
  RemotePipes& pipes = link.open(kind, shapes_.take(kind, topology_.linksLike(teamInfo_.rank, peer), link.hasRdma()));
  exposed_.push_back(pipes.exposed());
  return pipes;
}

RemoteLink& NetworkProxy::linkTo(int peer) {
  if (const auto found = links_.find(peer); found != links_.end()) return *found->second;
  const ConnectionRole role{
      .domain = domain_, .peerName = domain_->names().of(peer), .remoteRank = peer, .isOnlyForPipes = true};
  auto link = std::make_unique<RemoteLink>(
      std::make_shared<ConnectionState>(context_, endpoint_, endpointOf(peer), role), /*dials=*/teamInfo_.rank < peer,
      StripeThreads::ofLink(links_.size(), teamInfo_.tcpStreams, threadCount_));
  isAdding_.store(true, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  isAdding_.store(false, std::memory_order_relaxed);
  return *(links_[peer] = std::move(link));
}

}  // namespace weft::detail
