#include "membership/exit_proof.hpp"

#include <sys/epoll.h>

#include "base/per_process.hpp"
#include "net/socket.hpp"

namespace weft::detail {

/// A socket that only collects what arrives, until it ends. It lives on the service thread.
class IdleSocket final : public EventLoop::Watcher {
 public:
  /// Takes the socket of an open link. Null if that still has frames to send.
  static std::shared_ptr<IdleSocket> from(EventLoop& loop, Link& link) {
    File socket = link.takeSocket();
    if (!socket) return nullptr;
    const auto idle = std::make_shared<IdleSocket>(loop, std::move(socket));
    loop.watch(idle->socket_, EPOLLIN, idle);
    return idle;
  }

  IdleSocket(EventLoop& loop, File socket) : loop_(loop), socket_(std::move(socket)) {}

  bool isOpen() const { return static_cast<bool>(socket_); }
  bool isClosedByPeer() const { return isClosedByPeer_; }
  const Bytes& received() const { return received_; }

  void send(uint64_t value) {
    if (!socket_ || sendSome(socket_, Writer().put(value).take(), {}) == sizeof value) return;
    // An orderly close would tell the peer that it has had everything.
    const linger reset{1, 0};
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    close();
  }

  void close() {
    const File socket = std::move(socket_);
    if (socket) loop_.forget(socket);
  }

  void onReady(uint32_t /*events*/) override {
    std::array<char, 256> room{};
    const ssize_t count = recv(socket_.get(), room.data(), room.size(), 0);
    if (count > 0) {
      received_.insert(received_.end(), room.begin(), room.begin() + count);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
      isClosedByPeer_ = count == 0;
      close();
    }
  }

  void onExit() override { close(); }

 private:
  EventLoop& loop_;
  File socket_;
  Bytes received_;
  bool isClosedByPeer_ = false;
};

ExitWatch::ExitWatch(EventLoop& loop, const MemberAddress& member, Duration silenceLimit)
    : loop_(loop), link_(Link::dial(loop, member.tcp, {member.service.key, silenceLimit, 0}, *this)) {
  link_->send(ServiceFrame::ToHandler, Writer().put(member.exitWatchHandler).take());
}

ExitWatch::~ExitWatch() {
  if (link_) link_->leave();
  if (socket_) socket_->close();
}

bool ExitWatch::isBroken() const { return !link_ && (!socket_ || (!socket_->isOpen() && !socket_->isClosedByPeer())); }

ExitWatch::Proof ExitWatch::proofFor(uint64_t proposal) const {
  if (isBroken()) return Proof::None;
  if (link_) return Proof::MayCome;
  for (Reader decided(socket_->received(), "decisions"); decided.rest().size() >= sizeof proposal;) {
    if (decided.get<uint64_t>() == proposal) return Proof::None;
  }
  return socket_->isClosedByPeer() ? Proof::Exited : Proof::MayCome;
}

void ExitWatch::onFrame(Link& link, Frame /*frame*/) {
  socket_ = IdleSocket::from(loop_, link);
  link_ = nullptr;
}

std::shared_ptr<ExitWatches> ExitWatches::shared() {
  return perProcess<SharedWhileUsed<ExitWatches>>().get([] { return std::make_shared<ExitWatches>(); });
}

ExitWatches::ExitWatches() {
  loop_->call([this] { service_->addHandler(handlerId_, *this); });
}

ExitWatches::~ExitWatches() {
  loop_->tearDown([this] {
    service_->removeHandler(handlerId_, *this);
    for (const std::shared_ptr<IdleSocket>& watcher : std::exchange(watchers_, {})) watcher->close();
  });
}

std::shared_ptr<ExitWatch> ExitWatches::watch(const MemberAddress& member, Duration silenceLimit) {
  watchesSweeper_.sweep(watches_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<ExitWatch>& known = watches_[member.exitWatchHandler];
  std::shared_ptr<ExitWatch> found = known.lock();
  if (!found || found->isBroken()) known = found = std::make_shared<ExitWatch>(*loop_, member, silenceLimit);
  return found;
}

void ExitWatches::announce(uint64_t proposal) {
  announced_.push_back(proposal);
  for (const std::shared_ptr<IdleSocket>& watcher : watchers_) watcher->send(proposal);
}

void ExitWatches::onFrame(Link& link, Frame /*frame*/) {
  link.sendLast(ServiceFrame::Done);
  const std::shared_ptr<IdleSocket> watcher = IdleSocket::from(*loop_, link);
  if (!watcher) return;
  watchersSweeper_.sweep(watchers_, [](const auto& each) { return !each->isOpen(); });
  watchers_.push_back(watcher);
  for (const uint64_t proposal : announced_) watcher->send(proposal);
}

}  // namespace weft::detail
