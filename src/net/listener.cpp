#include "net/listener.hpp"

#include <sys/epoll.h>

#include "base/log.hpp"
#include "net/socket.hpp"

namespace weft::detail {

using namespace std::chrono_literals;

Listener::Listener(EventLoop& loop, const Address& address, const LinkOptions& options, Link::Owner& owner)
    : loop_(loop), options_(options), owner_(owner), socket_(listenAt(address)), address_(boundAddress(socket_)) {}

std::shared_ptr<Listener> Listener::open(EventLoop& loop, const Address& address, const LinkOptions& options,
                                         Link::Owner& owner) {
  auto listener = std::make_shared<Listener>(loop, address, options, owner);
  loop.watch(listener->socket_, EPOLLIN, listener);
  return listener;
}

void Listener::close() {
  for (const auto& [pointer, link] : std::exchange(newcomers_, {})) link->leave();
  loop_.cancel(resume_);
  const File socket = std::move(socket_);
  loop_.forget(socket);
}

void Listener::onReady(uint32_t /*events*/) {
  while (File client = acceptClient(socket_)) {
    std::shared_ptr<Link> link = Link::accept(loop_, std::move(client), options_, *this);
    newcomers_.emplace(link.get(), link);
  }
  if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return;

  log(LogLevel::Warning, text("cannot accept a link for now: {}; see ulimit -n", describeErrno(errno)));
  loop_.rewatch(socket_, 0);
  resume_ = loop_.after(500ms, [this] { loop_.rewatch(socket_, EPOLLIN); });
}

void Listener::onFrame(Link& link, Frame frame) {
  newcomers_.erase(&link);
  link.handOver(owner_);
  owner_.onFrame(link, std::move(frame));
}

void Listener::onEnd(Link& link, const LinkEnd& end) {
  if (end.kind == LinkEnd::Kind::Rejected) {
    log(LogLevel::Info, text("dropped a client at {} that {}", address_.toString(), end.reason));
  }
  newcomers_.erase(&link);
}

}  // namespace weft::detail
