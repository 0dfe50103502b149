#include "transport/ib/ib_carrier.hpp"

#include "base/log.hpp"
#include "transport/tcp/responder.hpp"

namespace weft::detail::ib {

IbCarrier::IbCarrier(Peer& peer, IbEndpoint& ibEndpoint, const RdmaAddress& remote)
    : peer_(peer), ibPeer_(peer, ibEndpoint, remote) {
  keys_.reserve(kMaxRails);
  if (ibPeer_.mode() != Mode::Device) poster_.isOpen(0);  // In that mode the host may never need a queue of its own.
  progressThread_.emplace([this] { return progress(); });
  atExit_.emplace(*this, peer.domain());
}

IbCarrier::~IbCarrier() {
  atExit_.reset();
  progressThread_.reset();
  for (auto& [flow, poster] : posters_) poster.stop();
}

bool IbCarrier::suitsGpuDirect() const {
  const IbEndpoint& endpoint = ibPeer_.ibEndpoint();
  return endpoint.options().gpuDirect != GpuDirect::Off && !endpoint.user().isFarFrom(endpoint.rails().front()) &&
         !endpoint.user().isFarFrom(ibPeer_.ownRails().front());
}

bool IbCarrier::reachesDirectly(const Memory& local) {
  const IbEndpoint& endpoint = ibPeer_.ibEndpoint();
  const auto isDirect = [&](const Port& port) {
    return IbPeer::localKey(local, port).reach == MemoryKey::Reach::Whole;
  };
  // All are tried, so that no flow has to register it later.
  for (const Port& port : endpoint.rails()) isDirect(port);
  for (const Port& port : ibPeer_.ownRails()) isDirect(port);
  return isDirect(endpoint.rails().front()) && isDirect(ibPeer_.ownRails().front());
}

/// Flows take turns among the rails. Each is a queue pair, which a fabric with ECMP may route another way.
std::optional<uint32_t> IbCarrier::tryOpenFlow(uint32_t stream, std::span<const Operation> samples) {
  const std::scoped_lock lock(mutex_);
  if (stopped_ || peer_.howGone() != nullptr) return 0;
  // Flow 0 comes first, so that a limit on locked memory leaves room for the NIC that the connection needs.
  const Route first = prepareFlow(0, samples);
  if (first == Route::NotYet) return std::nullopt;

  const IbEndpoint& endpoint = ibPeer_.ibEndpoint();
  const uint32_t flow = stream % (rails_ * endpoint.options().queuePairs);
  const size_t rail = flow % rails_;
  const Port& port = ibPeer_.ownRails()[rail];
  const bool hasAtomics =
      signalsWithAtomics() && port.address.hasAtomics != 0 && ibPeer_.theirRails()[rail].hasAtomics != 0;
  if (flow == 0 || first != Route::Direct || !hasAtomics) return 0;
  const auto sendsFromGpu = [](const Operation& sample) { return sample.local->onGpu(); };
  if (std::ranges::any_of(samples, sendsFromGpu) && endpoint.user().isFarFrom(port)) return 0;
  try {
    posters_.try_emplace(flow, ibPeer_, rail);
    const Route route = prepareFlow(flow, samples);
    if (route == Route::NotYet) return std::nullopt;
    return route == Route::Direct ? flow : 0;
  } catch (const BaseError& error) {
    log(LogLevel::Warning,
        text("messages to {} go without a queue pair on {}: {}", peer_.name(), port.describe(), error.what()));
    return 0;
  }
}

/// `Direct` if all samples are. It asks for all their keys at once.
IbCarrier::Route IbCarrier::prepareFlow(uint32_t flow, std::span<const Operation> samples) {
  Route worst = Route::Direct;
  for (Operation sample : samples) {
    sample.flow = flow;
    keys_.clear();
    const Route route = findKeys(sample, 0);
    if (worst == Route::Direct) worst = route;
  }
  return worst;
}

Flow IbCarrier::advancePosters() {
  Flow most = Flow::Asleep;
  for (auto& [flow, poster] : posters_) most = std::max(most, poster.advance());
  return most;
}

bool IbCarrier::sharesNicWith(const DevicePosting& other) const {
  const auto setUpOf = [](const IbCarrier& carrier) {
    const IbEndpoint& endpoint = carrier.ibPeer_.ibEndpoint();
    const Port& port = endpoint.rails().front();
    return std::tuple(endpoint.device().type, endpoint.device().id, port.nic, port.number, port.gidIndex,
                      port.options.isDynamic);
  };
  return setUpOf(*this) == setUpOf(dynamic_cast<const IbCarrier&>(other));
}

std::unique_ptr<DevicePath> IbCarrier::openPath(const DevicePath* sibling) {
  const bool sharesQueue = sibling != nullptr && ibPeer_.ibEndpoint().options().isDynamic;
  return std::make_unique<IbDevicePath>(ibPeer_, sharesQueue
                                                     ? dynamic_cast<const IbDevicePath&>(*sibling).queue()
                                                     : IbDevicePath::makeQueue(ibPeer_, DeviceQueue::User::Context));
}

NicPath* IbCarrier::portPath() {
  const std::scoped_lock lock(pathMutex_);
  if (!path_) path_ = IbDevicePath::forPortChannels(ibPeer_);
  portQueue_ = path_->queue().get();
  return path_->onDevice();
}

void IbCarrier::finishPortPosts() const noexcept {
  if (const DeviceQueue* queue = portQueue_) queue->finish(peer_);
}

uint64_t IbCarrier::portPosts() const {
  const DeviceQueue* queue = portQueue_;
  return queue != nullptr ? queue->madeFor(peer_) : NicQueue::kStart;
}

bool IbCarrier::isBehindPortPosts(uint64_t posts) {
  const std::scoped_lock lock(mutex_);
  if (posts <= followedPosts_) return true;
  if (stopped_) return false;
  if (portQueue_.load()->completed() < posts) {
    allowForAbsence();
    return false;
  }
  // A write to a GPU may still be on the bus when it is complete.
  if (const MemoryKey sink = ibPeer_.trySinkKey().value(); sink.place != kHostMemory && peer_.howGone() == nullptr) {
    if (!poster_.isOpen(0)) return false;
    poster_.settle(sink, latest_ + 1);
    ++latest_;
    if (poster_.hasBacklog()) progressThread_->wake();
  }
  followedPosts_ = posts;
  return true;
}

bool IbCarrier::isBusyForDevices() {
  const DeviceQueue* queue = portQueue_;
  return queue != nullptr && queue->completed() < queue->madeFor(peer_) && peer_.howGone() == nullptr;
}

size_t IbCarrier::railsFor(const Operation& operation) const {
  constexpr uint64_t kWorthARail = 1 << 20;  // Spreading costs two round trips.
  return rails_ > 1 && operation.flow == 0 ? operation.waysToSpread(kWorthARail, rails_) : 1;
}

/// Adds the rail's keys, if the NICs can do it there.
IbCarrier::Route IbCarrier::findKeys(const Operation& operation, size_t index) {
  using Reach = MemoryKey::Reach;
  Poster& poster = posterOf(operation.flow);
  const bool isOpen = poster.isOpen(index);
  const size_t rail = poster.railAt(index);
  const MemoryKey local =
      operation.local != nullptr ? ibPeer_.localKey(*operation.local, rail) : MemoryKey{.reach = Reach::Whole};
  const std::optional<MemoryKey> remote = ibPeer_.tryRemoteKey(*operation.remote, rail);
  if (!remote || !isOpen) return Route::NotYet;
  if (remote->reach == Reach::Gone && operation.isSignal) return Route::Nowhere;

  const bool reads = operation.verb == Verb::Read;
  const Reach source = (reads ? *remote : local).reach;
  const Reach target = (reads ? local : *remote).reach;
  if (target != Reach::Whole || source > Reach::ReadOnly) return Route::Stream;
  const bool needsSink = operation.verb == Verb::Store && !operation.isSignal && remote->place != kHostMemory;
  const std::optional<MemoryKey> second = needsSink ? ibPeer_.trySinkKey() : local;
  if (!second) return Route::NotYet;
  keys_.push_back({*remote, *second});
  return Route::Direct;
}

/// The same for a further rail, which the connection can do without.
IbCarrier::Route IbCarrier::findStripe(const Operation& operation, size_t rail) {
  try {
    return findKeys(operation, rail);
  } catch (const BaseError& error) {
    log(LogLevel::Warning, text("transfers to {} use only {} of their NICs: {}", peer_.name(), rail, error.what()));
    rails_ = rail;
    return Route::Nowhere;
  }
}

IbCarrier::Route IbCarrier::findRoute(const Operation& operation) {
  if (peer_.howGone() != nullptr) return Route::Nowhere;
  keys_.clear();
  const bool needsAtomics = !isTransfer(operation.verb);
  const Route route = needsAtomics && ibPeer_.mode() == Mode::HostNoAtomic ? Route::Stream : findKeys(operation, 0);
  if (route == Route::Stream) return isStreamOpen() ? Route::Stream : Route::NotYet;
  for (size_t rail = 1, count = route == Route::Direct ? railsFor(operation) : 0; rail < count; ++rail) {
    const Route other = findStripe(operation, rail);
    if (other == Route::NotYet) return other;
    if (other != Route::Direct) break;
  }
  return route;
}

bool IbCarrier::isStreamOpen() {
  if (stream_) return true;
  if (!poster_.isOpen(0)) return false;
  if (!wire_) {
    wire_ = std::make_unique<RingWire>(poster_.firstQueue());
    remoteRing_ = ibPeer_.ask(StreamRequest{wire_->address()});
  }
  const std::optional<RingAddress> remote = remoteRing_.tryGet();
  if (!remote) return false;
  wire_->connect(*remote);
  stream_ = std::make_unique<StreamCarrier>(peer_, std::move(wire_));
  return true;
}

bool IbCarrier::isPreparedFor(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  return !stopped_ && findRoute(operation) != Route::NotYet;
}

std::optional<Ticket> IbCarrier::tryStart(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  const Route route = stopped_ ? Route::NotYet : findRoute(operation);
  if (route == Route::Nowhere && operation.isSignal && (peer_.hasLeft() || peer_.howGone() == nullptr)) return latest_;
  if (route == Route::Nowhere) failForAbsence();

  const Ticket ticket = latest_ + 1;
  const bool started =
      route == Route::Direct ? tryDirect(operation, ticket) : route == Route::Stream && tryStream(operation, ticket);
  if (!started) return std::nullopt;
  if (!operation.isSignal) lastNeeded_[operation.flow] = ticket;
  return latest_ = ticket;
}

bool IbCarrier::tryDirect(const Operation& operation, Ticket ticket) {
  Poster& poster = posterOf(operation.flow);
  poster.advance();
  if (!poster.hasRoom() || (stream_ && !stream_->reached(lastOrderedInStream_))) return false;
  poster.start(operation, keys_, ticket);
  return true;
}

bool IbCarrier::tryStream(const Operation& operation, Ticket ticket) {
  // The stream takes a transfer's local bytes by itself, where an earlier read may have yet to put them.
  if (!poster_.isAheadOfMessages() || (isTransfer(operation.verb) && poster_.oldestUnfinished() != Poster::kNone)) {
    return false;
  }
  const std::optional<Ticket> theirs = stream_->tryStart(operation);
  if (!theirs) return false;
  inStream_.emplace_back(ticket, *theirs);
  if (!operation.isSignal) lastOrderedInStream_ = *theirs;
  return true;
}

void IbCarrier::dispatch() {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  for (auto& [flow, poster] : posters_) {
    poster.dispatch();
    if (poster.hasBacklog()) progressThread_->wake();
  }
  if (stream_) stream_->dispatch();
}

bool IbCarrier::reached(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  advancePosters();
  return hasReached(ticket);
}

bool IbCarrier::hasReached(Ticket ticket) {
  while (!inStream_.empty() && stream_->reached(inStream_.front().second)) inStream_.pop_front();
  const Ticket oldestInStream = inStream_.empty() ? Poster::kNone : inStream_.front().first;
  bool isReached = true;
  for (auto& [flow, poster] : posters_) {
    const Ticket oldest = std::min(oldestInStream, poster.oldestUnfinished());
    isReached = (ticket < oldest || (peer_.hasLeft() && lastNeeded_[flow] < oldest)) && isReached;
  }
  if (isReached) return true;
  allowForAbsence();
  return false;
}

/// A NIC need not notice that its peer has gone. What the peer did before may still be on its route.
void IbCarrier::allowForAbsence() {
  if (peer_.howGone() == nullptr) return;
  if (!goneSince_) goneSince_ = Clock::now();
  if (Clock::now() - *goneSince_ > Responder::kTimeToLeave) failForAbsence();
}

void IbCarrier::failForAbsence() {
  FaultDomain& domain = peer_.domain();
  domain.raise({ErrorCode::RemoteError, text("a request of {0} to {1} failed: {1} {2}", domain.options().ownName,
                                             peer_.name(), peer_.howGone())});
}

Flow IbCarrier::progress() noexcept {
  if (peer_.domain().hasFault()) {
    stop();
    return Flow::Asleep;
  }
  const Flow raising = ibPeer_.raiseFailure();
  const std::unique_lock lock(mutex_, std::try_to_lock);  // Its holder may be registering memory, which takes long.
  if (!lock) return Flow::Waiting;
  try {
    const Flow flow = advancePosters();
    hasReached(latest_);
    return std::max(flow, raising);
  } catch (const std::exception& error) {
    peer_.domain().raise({ErrorCode::SystemError, text("a request to {} failed: {}", peer_.name(), messageOf(error))});
    return Flow::Waiting;
  }
}

void IbCarrier::stop() {
  if (DeviceQueue* queue = portQueue_) queue->halt();
  const std::scoped_lock lock(mutex_);
  if (std::exchange(stopped_, true)) return;
  for (auto& [flow, poster] : posters_) poster.stop();
  if (stream_) stream_->stop();
}

}  // namespace weft::detail::ib
