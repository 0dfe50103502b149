#include "control/service.hpp"

#include "base/log.hpp"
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

void sendNotice(Link& link, const Fault& fault) { link.send(ServiceFrame::Notice, Writer().putFault(fault).take()); }

void sendPieces(Link& link, Reader& request) {
  std::vector<Piece> pieces;
  try {
    pieces = Share::copyPieces(request.get<Token>());
  } catch (const SysError& error) {
    log(LogLevel::Warning, text("cannot share memory with a peer: {}", error.what()));
    return sendNotice(link, {ErrorCode::SystemError, error.what()});
  }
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
    for (const auto& [remote, link] : closed.watchers) {
      link->leave();
      clients_.erase(link);
    }
  });
  Responder::closeAll(streams);
  std::unique_lock lock(socketsMutex_);
  auto kept = sockets_.lower_bound({endpoint, {}, 0});
  while (kept != sockets_.end() && std::get<0>(kept->first) == endpoint) kept = sockets_.erase(kept);
  lock.unlock();
  if (closed.site == nullptr) return;
  // Also with no targets left, so that the questions of former ones are through.
  lane(kSetUpLane).tearDown([&] {
    for (const auto& [link, target] : closed.targets) target->close(true);
  });
}

void Service::notify(const EndpointPair& pair, const Fault& fault) {
  loop_->post([this, pair, fault] { pair.remote == Token() ? tellAll(pair.own, fault) : tell(pair, fault); });
}

std::vector<Link*> Service::watchersOf(const EndpointPair& pair) const {
  std::vector<Link*> links;
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) return links;
  const auto& watchers = endpoint->second.watchers;
  for (auto at = watchers.lower_bound({pair.remote, nullptr}); at != watchers.end() && at->first == pair.remote; ++at) {
    links.push_back(at->second);
  }
  return links;
}

std::vector<Service::Subscriber*> Service::subscribersOf(const EndpointPair& pair) {
  std::vector<Subscriber*> found;
  for (auto [at, end] = subscribers_.equal_range(pair); at != end; ++at) found.push_back(&at->second);
  return found;
}

void Service::tell(const EndpointPair& pair, const Fault& fault) {
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) return;
  bool watched = std::ranges::any_of(subscribersOf(pair), &Subscriber::watched);
  for (Link* link : watchersOf(pair)) {
    sendNotice(*link, fault);
    watched = true;
  }
  // Kept only for a watcher that has yet to come, so that a later connection of the same endpoints starts afresh.
  std::map<Token, Fault>& notices = endpoint->second.notices;
  if (watched) return;
  if (notices.size() == kMaxNotices) notices.erase(notices.begin());
  notices.emplace(pair.remote, fault);
}

void Service::tellAll(const Token& endpoint, const Fault& fault) {
  const auto open = endpoints_.find(endpoint);
  if (open == endpoints_.end()) return;
  open->second.noticeToAll = fault;
  for (const auto& [remote, link] : open->second.watchers) sendNotice(*link, fault);
}

Service::Subscription Service::subscribe(const EndpointPair& pair, Hooks hooks) {
  decltype(subscribers_)::iterator entry;
  loop_->call([&] { entry = subscribers_.insert({pair, {std::move(hooks), !watchersOf(pair).empty()}}); });
  return {nullptr, [this, entry](void*) { loop_->tearDown([&] { subscribers_.erase(entry); }); }};
}

void Service::noteRefusal(const EndpointPair& pair, const std::string& reason, bool hasEnded) {
  const std::vector<Subscriber*> subscribers = subscribersOf(pair);
  for (const Subscriber* each : subscribers) each->hooks.refusals(reason, hasEnded);
  // This end has not connected yet. Once it does, it gets the fault back from the other.
  if (subscribers.empty()) tell(pair, {ErrorCode::RemoteError, "a request was refused: " + reason});
}

void Service::onFrame(Link& link, Frame frame) {
  const std::shared_ptr<Link> held = clients_[&link].link = link.shared_from_this();
  Reader request(frame.payload, "request");
  const auto type = frame.as<ServiceFrame>();
  if (type == ServiceFrame::Fetch) return sendPieces(link, request);
  if (type == ServiceFrame::Visit) return showToDesk(link, request);
  if (type == ServiceFrame::RollCall) return link.send(ServiceFrame::Present);
  request.require(type <= ServiceFrame::Complaint);

  const auto pair = request.get<EndpointPair>();
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) {
    forget(link);
    link.leave();
  } else if (type == ServiceFrame::Stream || type == ServiceFrame::Socket) {
    const auto index = request.get<uint32_t>();
    request.require(index < (type == ServiceFrame::Stream ? kMaxLanes : kMaxSockets) &&
                    clients_[&link].watching == EndpointPair{});
    type == ServiceFrame::Stream ? openStream(link, pair, index) : keepSocket(link, pair, index);
  } else if (type == ServiceFrame::Question) {
    request.require(clients_[&link].watching == pair && endpoint->second.site != nullptr);
    passOn(link, pair, request.rest());
  } else if (type == ServiceFrame::Complaint) {
    takeComplaint(link, pair, Complaint::read(request));
  } else {
    request.require(clients_[&link].watching == EndpointPair{});
    clients_[&link].watching = pair;
    endpoint->second.watchers.emplace(pair.remote, &link);
    for (Subscriber* each : subscribersOf(pair)) each->watched = true;
    if (const auto notice = endpoint->second.notices.extract(pair.remote)) tell(pair, notice.mapped());
    if (const std::optional<Fault>& notice = endpoint->second.noticeToAll) sendNotice(link, *notice);
  }
}

void Service::onEnd(Link& link, const LinkEnd& end) {
  // Else a peer that thaws just now would find its link broken, and be the first to lay blame.
  const auto client = clients_.find(&link);
  if (end.kind == LinkEnd::Kind::Lost && client != clients_.end() && client->second.watching.remote != Token()) {
    for (const Subscriber* each : subscribersOf(client->second.watching)) each->hooks.losses(end);
  }
  forget(link);
}

void Service::forget(Link& link) {
  const auto client = clients_.extract(&link);
  const auto endpoint = client ? endpoints_.find(client.mapped().watching.own) : endpoints_.end();
  if (endpoint == endpoints_.end()) return;
  endpoint->second.watchers.erase({client.mapped().watching.remote, &link});
  if (const auto ended = endpoint->second.targets.extract(&link)) {
    lane(kSetUpLane).post([target = ended.mapped()] { target->close(false); });
  }
}

void Service::showToDesk(Link& link, Reader& request) {
  const auto desk = desks_.find(request.get<Token>());
  request.require(clients_[&link].watching == EndpointPair{});
  clients_.erase(&link);
  if (desk == desks_.end()) return link.leave();
  link.handOver(*desk->second);
  desk->second->onFrame(link, {0, {request.rest().begin(), request.rest().end()}, {}});
}

void Service::takeComplaint(Link& link, const EndpointPair& pair, const Complaint& complaint) {
  std::vector<Subscriber*> subscribers = subscribersOf(pair);
  std::ranges::copy(subscribersOf({pair.own, {}}), std::back_inserter(subscribers));
  for (const Subscriber* each : subscribers) each->hooks.complaints(complaint);
  link.send(subscribers.empty() ? ServiceFrame::Refused : ServiceFrame::Done);
}

Service::Refusals Service::refusalsOf(const EndpointPair& pair) {
  return [this, pair](const std::string& reason, bool hasEnded) {
    loop_->post([=, this] { noteRefusal(pair, reason, hasEnded); });
  };
}

void Service::passOn(Link& link, const EndpointPair& pair, ByteView question) {
  OpenEndpoint& endpoint = endpoints_.at(pair.own);
  std::shared_ptr<ib::Target>& target = endpoint.targets[&link];
  if (!target) target = std::make_shared<ib::Target>(*endpoint.site, *this, refusalsOf(pair));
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
  const auto responder = std::make_shared<Responder>(thread, wireOver(link.takeSocket()), refusalsOf(pair));
  OpenEndpoint& endpoint = endpoints_.at(pair.own);
  endpoint.streamsSweeper.sweep(endpoint.streams, [](const auto& stream) { return stream.expired(); });
  endpoint.streams.push_back(responder);
  thread.post([responder] { responder->start(); });
}

}  // namespace weft::detail
