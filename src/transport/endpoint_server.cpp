#include "transport/endpoint_server.hpp"

#include "base/per_process.hpp"
#include "bootstrap/recent_faults.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

constexpr size_t kMaxNotices = 1024;
/// Longer than a round trip between two kernels.
constexpr Duration kStreamSpin = std::chrono::microseconds(200);

constexpr size_t kSetupThread = EndpointServer::kMaxStreams;

/// A new server may start while the old one is still ending. Only on the service thread.
struct Current {
  EndpointServer* server = nullptr;
};

}  // namespace

std::shared_ptr<EndpointServer> EndpointServer::shared() {
  return perProcess<SharedWhileUsed<EndpointServer>>().get([] { return std::make_shared<EndpointServer>(); });
}

EndpointServer::EndpointServer() {
  loop_->call([this] {
    service_->addHandler(Service::kEndpointHandler, *this);
    recentFaultSender() = [](const Fault& fault) {
      if (EndpointServer* server = perProcess<Current>().server) server->sendRecentFault(fault);
    };
    perProcess<Current>().server = this;
  });
}

EndpointServer::~EndpointServer() {
  loop_->tearDown([this] {
    service_->removeHandler(Service::kEndpointHandler, *this);
    if (perProcess<Current>().server == this) perProcess<Current>().server = nullptr;
    for (const auto& [link, client] : std::exchange(clients_, {})) link->leave();
  });
}

EventLoop& EndpointServer::streamThread(size_t index) {
  const std::scoped_lock lock(threadsMutex_);
  if (threads_[index]) return *threads_[index];
  const std::string name = index == kSetupThread ? "weft-set-up" : text("weft-stream-{}", index);
  threads_[index] = EventLoop::start(name, {kStreamSpin, kStreamSpin});
  return *threads_[index];
}

Token EndpointServer::openEndpoint(std::unique_ptr<StreamServer> streams, MakeSetupServer makeSetupServer) {
  const auto endpoint = makeRandom<Token>();
  if (makeSetupServer) streamThread(kSetupThread);  // Started here, where it may throw.
  loop_->call([&] {
    endpoints_[endpoint].streams = std::move(streams);
    endpoints_[endpoint].makeSetupServer = std::move(makeSetupServer);
  });
  return endpoint;
}

void EndpointServer::closeEndpoint(const Token& endpoint) {
  OpenEndpoint closed;
  loop_->tearDown([&] {
    closed = std::move(endpoints_.extract(endpoint).mapped());
    for (const auto& [remote, link] : closed.watchers) {
      link->leave();
      clients_.erase(link);
    }
  });
  closed.streams.reset();
  std::unique_lock lock(socketsMutex_);
  auto kept = sockets_.lower_bound({endpoint, {}, 0});
  while (kept != sockets_.end() && std::get<0>(kept->first) == endpoint) kept = sockets_.erase(kept);
  lock.unlock();
  if (!closed.makeSetupServer) return;
  // Even with no servers left, so that the requests of former ones have finished.
  streamThread(kSetupThread).tearDown([&] {
    for (const auto& [link, server] : closed.setupServers) server->close(true);
  });
}

void EndpointServer::notify(const EndpointPair& pair, const Fault& fault) {
  loop_->post([this, pair, fault] {
    if (pair.remote == Token()) return tellAll(pair.own, fault);
    tell(pair, fault);
  });
}

std::vector<Link*> EndpointServer::watchersOf(const EndpointPair& pair) const {
  std::vector<Link*> links;
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) return links;
  const auto& watchers = endpoint->second.watchers;
  for (auto at = watchers.lower_bound({pair.remote, nullptr}); at != watchers.end() && at->first == pair.remote; ++at) {
    links.push_back(at->second);
  }
  return links;
}

std::vector<EndpointServer::Subscriber*> EndpointServer::subscribersOf(const EndpointPair& pair) {
  std::vector<Subscriber*> found;
  for (auto [at, end] = subscribers_.equal_range(pair); at != end; ++at) found.push_back(&at->second);
  return found;
}

void EndpointServer::tell(const EndpointPair& pair, const Fault& fault) {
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

void EndpointServer::tellAll(const Token& endpoint, const Fault& fault) {
  const auto open = endpoints_.find(endpoint);
  if (open == endpoints_.end()) return;
  open->second.noticeToAll = fault;
  for (const auto& [remote, link] : open->second.watchers) sendNotice(*link, fault);
}

void EndpointServer::sendRecentFault(const Fault& fault) {
  std::vector<std::shared_ptr<Link>> watchers;
  for (const auto& [key, client] : clients_) {
    if (client.watching != EndpointPair{}) watchers.push_back(client.link);
  }
  for (const auto& link : watchers)
    link->send(ServiceFrame::RecentFault, Writer().put(processHash()).putFault(fault).take());
}

EndpointServer::Subscription EndpointServer::subscribe(const EndpointPair& pair, Hooks hooks) {
  decltype(subscribers_)::iterator entry;
  loop_->call([&] { entry = subscribers_.insert({pair, {std::move(hooks), !watchersOf(pair).empty()}}); });
  return {nullptr, [this, entry](void*) { loop_->tearDown([&] { subscribers_.erase(entry); }); }};
}

void EndpointServer::noteRefusal(const EndpointPair& pair, const std::string& reason, bool hasEnded) {
  const std::vector<Subscriber*> subscribers = subscribersOf(pair);
  for (const Subscriber* each : subscribers) each->hooks.refusals(reason, hasEnded);
  // This end has not connected yet. Once it does, it gets the fault back from the other.
  if (subscribers.empty()) tell(pair, {ErrorCode::RemoteError, "a request was refused: " + reason});
}

void EndpointServer::onFrame(Link& link, Frame frame) {
  const std::shared_ptr<Link> held = clients_[&link].link = link.shared_from_this();
  const auto type = frame.as<ServiceFrame>();
  if (type == ServiceFrame::Ping) return link.send(ServiceFrame::Pong);
  Reader request(frame.payload, "request");
  request.require(type < ServiceFrame::Ping);

  const auto pair = request.get<EndpointPair>();
  const auto endpoint = endpoints_.find(pair.own);
  if (endpoint == endpoints_.end()) {
    forget(link);
    return link.leave();
  }
  if (type == ServiceFrame::TimeoutReport) return takeTimeoutReport(link, pair, TimeoutReport::read(request));
  if (type == ServiceFrame::CrossTeamSearch) {
    const auto done = [&link](const CrossTeamSearch::Answer& answer) {
      link.send(ServiceFrame::Done, answer.serialize());
    };
    clients_[&link].search = std::make_unique<CrossTeamSearch>(*loop_, CrossTeamSearch::Request::read(request), done);
    return;
  }
  if (type == ServiceFrame::SetupRequest) {
    request.require(clients_[&link].watching == pair && endpoint->second.makeSetupServer);
    return answerSetup(link, pair, request.rest());
  }

  request.require(clients_[&link].watching == EndpointPair{});
  if (type == ServiceFrame::Watch) return addWatcher(link, pair);
  const auto index = request.get<uint32_t>();
  request.require(index < (type == ServiceFrame::Stream ? kMaxStreams : kMaxSockets));
  if (type == ServiceFrame::Stream) return openStream(link, pair, index);
  keepSocket(link, pair, index);
}

void EndpointServer::addWatcher(Link& link, const EndpointPair& pair) {
  OpenEndpoint& endpoint = endpoints_.at(pair.own);
  clients_[&link].watching = pair;
  endpoint.watchers.emplace(pair.remote, &link);
  for (Subscriber* each : subscribersOf(pair)) each->watched = true;
  if (const auto notice = endpoint.notices.extract(pair.remote)) tell(pair, notice.mapped());
  if (endpoint.noticeToAll) sendNotice(link, *endpoint.noticeToAll);
}

void EndpointServer::onEnd(Link& link, const LinkEnd& end) {
  // Reported here too, or a stopped peer that resumes now would find its link broken, and blame this rank first.
  const auto client = clients_.find(&link);
  if (end.kind == LinkEnd::Kind::Lost && client != clients_.end() && client->second.watching.remote != Token()) {
    for (const Subscriber* each : subscribersOf(client->second.watching)) each->hooks.losses(end);
  }
  forget(link);
}

void EndpointServer::forget(Link& link) {
  const auto client = clients_.extract(&link);
  const auto endpoint = client ? endpoints_.find(client.mapped().watching.own) : endpoints_.end();
  if (endpoint == endpoints_.end()) return;
  endpoint->second.watchers.erase({client.mapped().watching.remote, &link});
  if (const auto ended = endpoint->second.setupServers.extract(&link)) {
    streamThread(kSetupThread).post([server = ended.mapped()] { server->close(false); });
  }
}

void EndpointServer::takeTimeoutReport(Link& link, const EndpointPair& pair, const TimeoutReport& timeoutReport) {
  std::vector<Subscriber*> subscribers = subscribersOf(pair);
  std::ranges::copy(subscribersOf({pair.own, {}}), std::back_inserter(subscribers));
  for (const Subscriber* each : subscribers) each->hooks.timeoutReports(timeoutReport);
  link.send(subscribers.empty() ? ServiceFrame::Refused : ServiceFrame::Done);
}

Refusals EndpointServer::refusalsOf(const EndpointPair& pair) {
  return [this, pair](const std::string& reason, bool hasEnded) {
    loop_->post([=, this] { noteRefusal(pair, reason, hasEnded); });
  };
}

void EndpointServer::answerSetup(Link& link, const EndpointPair& pair, ByteView setupRequest) {
  OpenEndpoint& endpoint = endpoints_.at(pair.own);
  std::shared_ptr<SetupServer>& server = endpoint.setupServers[&link];
  if (!server) server = endpoint.makeSetupServer(refusalsOf(pair));
  streamThread(kSetupThread)
      .post([this, server, asker = link.weak_from_this(), asked = Bytes(setupRequest.begin(), setupRequest.end())] {
        std::pair<ServiceFrame, Bytes> reply;
        try {
          reply = {ServiceFrame::Done, server->answer(asked)};
        } catch (const std::exception& error) {
          reply = {ServiceFrame::Refused, Writer().putFault({ErrorCode::RemoteError, messageOf(error)}).take()};
        }
        loop_->post([asker, reply] {
          if (const std::shared_ptr<Link> open = asker.lock()) open->send(reply.first, reply.second);
        });
      });
}

void EndpointServer::keepSocket(Link& link, const EndpointPair& pair, uint32_t index) {
  clients_.erase(&link);
  link.sendLast(ServiceFrame::Done);
  const std::scoped_lock lock(socketsMutex_);
  sockets_[{pair.own, pair.remote, index}] = link.takeSocket();
}

File EndpointServer::takeSocket(const EndpointPair& pair, uint32_t index) {
  const std::scoped_lock lock(socketsMutex_);
  auto kept = sockets_.extract({pair.own, pair.remote, index});
  return kept ? std::move(kept.mapped()) : File();
}

void EndpointServer::openStream(Link& link, const EndpointPair& pair, uint32_t index) {
  EventLoop& thread = streamThread(index);
  clients_.erase(&link);
  link.sendLast(ServiceFrame::Done);
  endpoints_.at(pair.own).streams->accept(thread, link.takeSocket(), refusalsOf(pair));
}

}  // namespace weft::detail
