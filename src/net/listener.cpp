#include "net/listener.hpp"

#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/log.hpp"
#include "net/socket.hpp"

namespace weft::detail {

PendingConnections& PendingConnections::ofThisThread() {
  thread_local PendingConnections pending;
  return pending;
}

size_t PendingConnections::capacity() {
  constexpr rlim_t kMostSlots = 16384;  // Each takes memory too.
  return std::clamp<rlim_t>(softLimit(RLIMIT_NOFILE) / 4, 1, kMostSlots);
}

PendingConnections::Slot PendingConnections::enter(Link& link) {
  entries_[++lastSlot_] = {&link, Clock::now()};
  return lastSlot_;
}

bool PendingConnections::makeRoom(size_t limit) {
  while (entries_.size() >= limit) {
    if (Clock::now() - entries_.begin()->second.arrival < kGrace) return false;
    const std::shared_ptr<Link> oldest = entries_.extract(entries_.begin()).mapped().link->shared_from_this();
    oldest->onReady(0);  // Its proof may have come while this thread was busy.
    oldest->turnAway();
  }
  return true;
}

using namespace std::chrono_literals;

Listener::Listener(EventLoop& loop, const Address& address, const LinkOptions& options, Link::Owner& owner)
    : loop_(loop), options_(options), owner_(owner), socket_(listenAt(address)), address_(boundAddress(socket_)) {
  if (address.family() != AF_UNIX) holdSilentClientsBack(socket_);
}

std::shared_ptr<Listener> Listener::open(EventLoop& loop, const Address& address, const LinkOptions& options,
                                         Link::Owner& owner) {
  auto listener = std::make_shared<Listener>(loop, address, options, owner);
  loop.watch(listener->socket_, EPOLLIN, listener);
  return listener;
}

void Listener::close() {
  // Closing many clients' sockets at once would hold up the job's own links.
  constexpr Duration kBetweenCloses = 200us;
  Duration delay{};
  for (const auto& [link, client] : std::exchange(clients_, {})) {
    pending_.leave(client.slot);
    if (link->isOpen()) {
      link->leave();
    } else {
      link->dropAfter(delay += kBetweenCloses);
    }
  }
  loop_.cancel(resume_);
  const File socket = std::move(socket_);
  loop_.forget(socket);
}

void Listener::onReady(uint32_t /*events*/) {
  constexpr int kClientsPerTurn = 64;  // Lets the links have their turn.
  const size_t capacity = PendingConnections::capacity();
  for (int count = 0; count < kClientsPerTurn; ++count) {
    if (!pending_.makeRoom(capacity)) return pause(PendingConnections::kGrace);
    File client = acceptClient(socket_);
    if (!client) return afterFailedAccept(errno);
    admit(std::move(client));
  }
}

void Listener::admit(File client) {
  const std::shared_ptr<Link> link = Link::accept(loop_, std::move(client), options_, *this);
  clients_[link.get()] = {link, pending_.enter(*link)};
  link->onReady(0);  // Its `kGrace` has begun, so it gets its challenge now.
}

void Listener::afterFailedAccept(int error) {
  if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) return;
  if (pending_.size() == 0) {
    log(LogLevel::Warning, text("cannot accept a link for now: {}; see ulimit -n", describeErrno(error)));
    pause(500ms);
  } else if (!pending_.makeRoom(pending_.size())) {
    pause(PendingConnections::kGrace);
  }
}

void Listener::pause(Duration time) {
  if (!socket_) return;  // A client's first frame may have led to `close`.
  loop_.rewatch(socket_, 0);
  loop_.cancel(resume_);
  resume_ = loop_.after(time, [this] { loop_.rewatch(socket_, EPOLLIN); });
}

void Listener::forget(Link& link) {
  if (const auto client = clients_.extract(&link)) pending_.leave(client.mapped().slot);
}

void Listener::onFrame(Link& link, Frame frame) {
  forget(link);
  link.handOver(owner_);
  owner_.onFrame(link, std::move(frame));
}

void Listener::onEnd(Link& link, const LinkEnd& end) {
  if (end.kind == LinkEnd::Kind::Rejected) {
    log(LogLevel::Info, text("dropped a client at {} that {}", address_.toString(), end.reason));
  }
  if (link.hasFailedProof() && reportFailedProof_) reportFailedProof_();
  forget(link);
}

}  // namespace weft::detail
