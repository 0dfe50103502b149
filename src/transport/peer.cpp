#include "transport/peer.hpp"

#include "bootstrap/recent_faults.hpp"

namespace weft::detail {

Peer::Peer(std::shared_ptr<FaultDomain> domain, Device device, std::string name, int rank, EndpointServer& server,
           const Token& own, const EndpointAddress& remote, bool sameHost)
    : server_(server),
      endpoints_{remote.id, own},
      serviceAddress_(sameHost ? Address::local(remote.service.name) : remote.tcp),
      tcpAddress_(remote.tcp),
      linkOptions_(Service::linkOptions(remote.service.key)),
      member_(std::move(domain), device, std::move(name),
              [&server, pair = EndpointPair{own, remote.id}](const Fault& fault) { server.notify(pair, fault); },
              {rank, serviceAddress_, remote.service.key, endpoints_}),
      link_(serviceAddress_, linkOptions_,
            {[this](const Frame& frame) { return takeFrame(frame); }, [this](const LinkEnd& end) { noteEnd(end); }}),
      subscription_(server.subscribe(
          {own, remote.id},
          {[this](const TimeoutReport& timeoutReport) { this->domain().searchRootCause(timeoutReport); },
           [this](const std::string& reason, bool hasEnded) { blame(reason, hasEnded); },
           [this](const LinkEnd& end) {
             if (!hasLeft_) noteEnd(end);
           }})) {
  link_.send(ServiceFrame::Watch, Writer().put(endpoints_).take());
}

bool Peer::Ping::isOver(Peer& peer) {
  if (peer.isGone_) return true;
  if (number_ == 0) {
    number_ = ++peer.pingsSent_;
    peer.link_.send(ServiceFrame::Ping);
  }
  return peer.pingsAnswered_ >= number_;
}

std::shared_future<Bytes> Peer::ask(ByteView setupRequest) {
  const std::scoped_lock lock(requestsMutex_);  // Answers come in the order of their requests.
  link_.send(ServiceFrame::SetupRequest, Writer().put(endpoints_).putRaw(setupRequest).take());
  return unanswered_.emplace_back().get_future();
}

bool Peer::takeFrame(const Frame& frame) {
  Reader body(frame.payload, "notice or answer");
  const auto type = frame.as<ServiceFrame>();
  if (type == ServiceFrame::Notice) {
    domain().adopt(body.getFault());
    return true;
  }
  if (type == ServiceFrame::RecentFault) {
    const auto process = body.get<uint64_t>();
    noteRecentFault(process, body.getFault());
    return true;
  }
  if (type == ServiceFrame::Pong) {
    ++pingsAnswered_;
    reportEndedStream();
    return true;
  }
  const std::scoped_lock lock(requestsMutex_);
  body.require(!unanswered_.empty() && (type == ServiceFrame::Done || type == ServiceFrame::Refused));
  if (type == ServiceFrame::Done) {
    unanswered_.front().set_value(frame.payload);
  } else {
    const Error refusal(text("{} refused a request: {}", name(), body.getFault().message), ErrorCode::RemoteError);
    unanswered_.front().set_exception(std::make_exception_ptr(refusal));
  }
  unanswered_.pop_front();
  return true;
}

void Peer::noteEnd(const LinkEnd& end) {
  // On this host, a service that cannot be reached has gone. On another, the network may be to blame.
  const bool doubtful = serviceAddress_.family() != AF_UNIX && !end.wasOpen && end.kind != LinkEnd::Kind::Left;
  const std::string hint = doubtful ? text(" at {} (see WEFT_SOCKET_IFNAME)", tcpAddress_.toString()) : "";
  if (end.kind == LinkEnd::Kind::Lost) {
    return domain().raiseSoon({ErrorCode::RemoteError, text("{} {}{}", name(), end.reason, hint), member_.rank()});
  }
  hasLeft_ = !doubtful;
  howGone_ = doubtful ? "has left, or cannot be reached" + hint : "has left or died";
  isGone_ = true;
  member_.markLeft(howGone_);
  reportEndedStream();
}

void Peer::blame(const std::string& reason, bool hasStreamEnded) {
  const Fault fault{ErrorCode::RemoteError,
                    text("{} refused a request of {}: {}", domain().options().ownName, name(), reason)};
  if (!hasStreamEnded) return domain().raise(fault);
  if (!endedStream_) endedStream_.emplace(fault, Ping());
  reportEndedStream();
}

void Peer::reportEndedStream() {
  if (endedStream_ && endedStream_->second.isOver(*this)) domain().raise(endedStream_->first);
}

pid_t Peer::process() {
  if (link_.end()) return 0;  // The id may belong to another process by now.
  if (process_.load() == 0) process_.store(link_.peerProcess());
  return process_.load();
}

}  // namespace weft::detail
