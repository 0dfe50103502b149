#include "transport/peer.hpp"

namespace weft::detail {

Peer::Peer(std::shared_ptr<FaultDomain> domain, Device device, std::string name, Service& service, const Token& own,
           const EndpointAddress& remote)
    : member_(std::move(domain), device, std::move(name),
              [&service, own, watcher = remote.id](const Fault& fault) { service.notify(own, watcher, fault); }),
      link_(Address::local(remote.service.name), Service::linkOptions(remote.service.key),
            {[this](const Frame& frame) { return takeNotice(frame); }, [this](const LinkEnd& end) { noteEnd(end); }}) {
  link_.send(ServiceFrame::Watch, Writer().put(remote.id).put(own).take());
}

bool Peer::takeNotice(const Frame& frame) {
  if (frame.as<ServiceFrame>() != ServiceFrame::Notice) return false;
  domain().raise(Reader(frame.payload, "notice of a fault").getFault());
  return true;
}

void Peer::noteEnd(const LinkEnd& end) {
  if (end.kind != LinkEnd::Kind::Lost) return member_.markLeft();
  domain().raiseSoon({ErrorCode::RemoteError, text("{} {}", name(), end.reason)});
}

void Peer::write(const Token& region, uint64_t offset, ByteView bytes) {
  constexpr size_t kInFlight = 4;
  const std::scoped_lock lock(requestMutex_);
  domain().check();  // After a failed request, answers may be left over.
  size_t unanswered = 0;
  for (size_t at = 0; at < bytes.size(); at += Service::kMaxWriteBytes) {
    const ByteView part = bytes.subspan(at, std::min(Service::kMaxWriteBytes, bytes.size() - at));
    link_.send(ServiceFrame::Write, Writer().put(region).put<uint64_t>(offset + at).putRaw(part).take());
    if (++unanswered == kInFlight) {
      awaitDone();
      --unanswered;
    }
  }
  for (; unanswered > 0; --unanswered) awaitDone();
}

void Peer::store(const Token& region, uint64_t offset, uint64_t value) {
  const std::scoped_lock lock(requestMutex_);
  domain().check();
  link_.send(ServiceFrame::Store, Writer().put(region).put(offset).put(value).take());
  awaitDone();
}

void Peer::awaitDone() {
  const std::optional<Frame> answer = link_.receive(Deadline(domain().options().timeout));
  if (answer && answer->as<ServiceFrame>() == ServiceFrame::Done) return;
  const std::string& self = domain().options().ownName;
  if (answer) {
    domain().fail(
        {ErrorCode::InvalidUsage, text("{} wrote to memory that {} no longer has registered, or that is read-only; the "
                                       "owner must keep its RegisteredMemory while peers use it",
                                       self, name())});
  }
  const std::optional<LinkEnd> end = link_.end();
  domain().fail({end ? ErrorCode::RemoteError : ErrorCode::Timeout,
                 text("{} {}, while {} writes to its memory", name(), end ? end->reason : "does not answer", self)});
}

pid_t Peer::process() {
  if (link_.end()) return 0;  // The id may belong to another process by now.
  if (process_.load() == 0) process_.store(link_.peerProcess());
  return process_.load();
}

}  // namespace weft::detail
