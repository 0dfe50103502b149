#include "transport/service.hpp"

#include "base/per_process.hpp"
#include "base/settings.hpp"
#include "platform/share.hpp"
#include "transport/ib/target.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

constexpr uint32_t kMaxPayloadBytes = 8 << 10;
constexpr size_t kMaxNotices = 1024;
/// Longer than a round trip between two kernels.
constexpr Duration kLaneSpin = 200us;

constexpr size_t kSetUpLane = Service::kMaxLanes;

void sendPieces(Link& link, Reader& request) {
  std::vector<Piece> pieces = Share::copyPieces(request.get<Token>());
  for (Piece& piece : pieces) link.send(ServiceFrame::Piece, Writer().put(piece.bytes).take(), std::move(piece.file));
  link.send(pieces.empty() ? ServiceFrame::Refused : ServiceFrame::Done);
}

}  // namespace

std::shared_ptr<Service> Service::shared() {
  return perProcess<SharedWhileUsed<Service>>().get([] { return std::make_shared<Service>(); });
}

LinkOptions Service::linkOptions(const Key& key) {
  return {key, settings::kHeartbeatTimeout.seconds(), kMaxPayloadBytes};
}

Service::Service() { listenOn(Address::local(address_.name)); }

Service::~Service() {
  loop_->tearDown([this] {
    for (const auto& [name, listener] : std::exchange(listeners_, {})) listener->close();
    for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
  });
}

Address Service::listenOn(const Address& interface) {
  const LinkOptions options = linkOptions(address_.key);
  const std::string name = interface.toString();
  Address bound;
  loop_->call([&] {
    if (!listeners_.contains(name)) listeners_.emplace(name, Listener::open(*loop_, interface, options, *this));
    bound = listeners_.at(name)->address();
  });
  return bound;
}

EventLoop& Service::lane(size_t index) {
  const std::scoped_lock lock(lanesMutex_);
  if (lanes_[index]) return *lanes_[index];
  lanes_[index] =
      EventLoop::start(index == kSetUpLane ? "weft-set-up" : text("weft-lane-{}", index), {kLaneSpin, kLaneSpin});
  return *lanes_[index];
}

Token Service::openEndpoint(ib::Site* site) {
  const auto endpoint = makeRandom<Token>();
  if (site != nullptr) lane(kSetUpLane);  // Started here, where it may throw.
  loop_->call([&] { endpoints_[endpoint].site = site; });
  return endpoint;
}

void Service::closeEndpoint(const Token& endpoint) {
  std::vector<std::shared_ptr<Responder>> streams;
  OpenEndpoint closed;
  loop_->tearDown([&] {
    closed = std::move(endpoints_.extract(endpoint).mapped());
    for (const std::weak_ptr<Responder>& stream : closed.streams) {
      if (std::shared_ptr<Responder> responder = stream.lock()) streams.push_back(std::move(responder));
    }
    std::erase_if(clients_, [&](const auto& entry) {
      const bool watching = entry.second.watching.own == endpoint;
      if (watching) entry.first->leave();
      return watching;
    });
  });
  Responder::closeAll(streams);
  std::unique_lock lock(socketsMutex_);
  std::erase_if(sockets_, [&](const auto& each) { return std::get<0>(each.first) == endpoint; });
  lock.unlock();
  if (closed.site == nullptr) return;
  // Also with no targets left, so that the questions of former ones are through.
  lane(kSetUpLane).tearDown([&] {
    for (const auto& [link, target] : closed.targets) target->close(true);
  });
}

void Service::notify(const EndpointPair& pair, const Fault& fault) {
  loop_->post([this, pair, fault] { tell(pair, fault); });
}

void Service::tell(const EndpointPair& pair, const Fault& fault) {
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) return;
  bool watched =
      std::ranges::any_of(subscribers_, [&](const Subscriber& each) { return each.pair == pair && each.watched; });
  for (const auto& [link, client] : clients_) {
    if (client.watching != pair) continue;
    link->send(ServiceFrame::Notice, Writer().putFault(fault).take());
    watched = true;
  }
  // Kept only for a watcher that has yet to come, so that a later connection of the same endpoints starts afresh.
  std::map<Token, Fault>& notices = endpoint->second.notices;
  if (watched) return;
  if (notices.size() == kMaxNotices) notices.erase(notices.begin());
  notices.emplace(pair.remote, fault);
}

Service::Subscription Service::subscribe(const EndpointPair& pair, Complaints complaints) {
  std::list<Subscriber>::iterator entry;
  loop_->call([&] {
    const bool watched = std::ranges::any_of(clients_, [&](const auto& each) { return each.second.watching == pair; });
    entry = subscribers_.insert(subscribers_.end(), {pair, std::move(complaints), watched});
  });
  return {nullptr, [this, entry](void*) { loop_->tearDown([&] { subscribers_.erase(entry); }); }};
}

void Service::complain(const EndpointPair& pair, const std::string& reason) {
  bool heard = false;
  for (const Subscriber& each : subscribers_) {
    if (each.pair != pair) continue;
    each.complaints(reason);
    heard = true;
  }
  // This end has not connected yet. Once it does, it gets the fault back from the other.
  if (!heard) tell(pair, {ErrorCode::RemoteError, "a request was refused: " + reason});
}

void Service::onFrame(Link& link, Frame frame) {
  const std::shared_ptr<Link> held = clients_[&link].link = link.shared_from_this();
  Reader request(frame.payload, "request");
  const auto type = frame.as<ServiceFrame>();
  if (type == ServiceFrame::Fetch) return sendPieces(link, request);
  request.require(type <= ServiceFrame::Question);

  const auto pair = request.get<EndpointPair>();
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) {
    clients_.erase(&link);
    link.leave();
  } else if (type == ServiceFrame::Stream || type == ServiceFrame::Socket) {
    const auto index = request.get<uint32_t>();
    request.require(index < kMaxLanes && clients_[&link].watching == EndpointPair{});
    type == ServiceFrame::Stream ? openStream(link, pair, index) : keepSocket(link, pair, index);
  } else if (type == ServiceFrame::Question) {
    request.require(clients_[&link].watching == pair && endpoint->second.site != nullptr);
    passOn(link, pair, request.rest());
  } else {
    request.require(clients_[&link].watching == EndpointPair{});
    clients_[&link].watching = pair;
    for (Subscriber& each : subscribers_) each.watched = each.watched || each.pair == pair;
    if (const auto notice = endpoint->second.notices.extract(pair.remote)) tell(pair, notice.mapped());
  }
}

void Service::onEnd(Link& link, const LinkEnd& /*end*/) {
  const auto client = clients_.extract(&link);
  const auto endpoint = client ? endpoints_.find(client.mapped().watching.own) : endpoints_.end();
  if (endpoint == endpoints_.end()) return;
  if (const auto ended = endpoint->second.targets.extract(&link)) {
    lane(kSetUpLane).post([target = ended.mapped()] { target->close(false); });
  }
}

Service::Complaints Service::complainer(const EndpointPair& pair) {
  return [this, pair](const std::string& reason) { loop_->post([this, pair, reason] { complain(pair, reason); }); };
}

void Service::passOn(Link& link, const EndpointPair& pair, ByteView question) {
  OpenEndpoint& endpoint = endpoints_.at(pair.own);
  std::shared_ptr<ib::Target>& target = endpoint.targets[&link];
  if (!target) target = std::make_shared<ib::Target>(*endpoint.site, *this, complainer(pair));
  lane(kSetUpLane).post([this, target, asker = link.weak_from_this(), asked = Bytes(question.begin(), question.end())] {
    std::pair<ServiceFrame, Bytes> reply;
    try {
      reply = {ServiceFrame::Done, target->answer(asked)};
    } catch (const std::exception& error) {
      reply = {ServiceFrame::Refused, Writer().putFault({ErrorCode::RemoteError, error.what()}).take()};
    }
    loop_->post([asker, reply] {
      if (const std::shared_ptr<Link> open = asker.lock()) open->send(reply.first, reply.second);
    });
  });
}

void Service::keepSocket(Link& link, const EndpointPair& pair, uint32_t index) {
  clients_.erase(&link);
  link.sendLast(ServiceFrame::Done);
  const std::scoped_lock lock(socketsMutex_);
  sockets_[{pair.own, pair.remote, index}] = link.takeSocket();
}

File Service::takeSocket(const EndpointPair& pair, uint32_t lane) {
  const std::scoped_lock lock(socketsMutex_);
  auto kept = sockets_.extract({pair.own, pair.remote, lane});
  return kept ? std::move(kept.mapped()) : File();
}

void Service::openStream(Link& link, const EndpointPair& pair, uint32_t index) {
  EventLoop& thread = lane(index);
  clients_.erase(&link);
  link.sendLast(ServiceFrame::Done);
  const auto responder = std::make_shared<Responder>(thread, wireOver(link.takeSocket()), complainer(pair));
  std::vector<std::weak_ptr<Responder>>& streams = endpoints_.at(pair.own).streams;
  std::erase_if(streams, [](const auto& stream) { return stream.expired(); });
  streams.push_back(responder);
  thread.post([responder] { responder->start(); });
}

}  // namespace weft::detail
