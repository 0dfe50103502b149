#include "fabric.hpp"

#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <mutex>

#include "address.hpp"
#include "bug.hpp"
#include "gpu.hpp"

namespace nic_model {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr size_t kReceiveBytes = 256 << 10;

std::mutex socketsMutex;

std::vector<int>& openSockets() {
  static auto* const sockets = new std::vector<int>;  // The engine outlives static objects.
  return *sockets;
}

/// Accepts from `listener` if there is one. Negative if nobody is waiting there.
int openSocket(int listener = -1) {
  const std::lock_guard lock(socketsMutex);
  const int fd =
      listener < 0 ? socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0) : accept4(listener, nullptr, nullptr, kSocketFlags);
  if (fd >= 0) {
    openSockets().push_back(fd);
  } else if (errno != EAGAIN && errno != ECONNABORTED) {
    bug("cannot open a socket: %s", std::strerror(errno));
  }
  return fd;
}

void closeSocket(int fd) {
  const std::lock_guard lock(socketsMutex);
  std::erase(openSockets(), fd);
  close(fd);
}

/// `call` is bind or connect.
template <class Call>
bool attachToNode(Call call, int fd, uint32_t node) {
  sockaddr_un name{AF_UNIX, {}};
  const int length = std::snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "weft-nic-model-%05x", node);
  return call(fd, reinterpret_cast<sockaddr*>(&name), offsetof(sockaddr_un, sun_path) + 1 + length) == 0;
}

/// Abstract sockets have no permissions of their own.
bool belongsToThisUser(int fd) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

ByteQueue& outputOf(Link& link) { return link.asks ? link.requests : link.replies; }

}  // namespace

void ByteQueue::pop(size_t bytes) {
  begin_ += bytes;
  if (begin_ == end_) begin_ = end_ = 0;
}

void ByteQueue::makeRoom(size_t bytes) {
  finishGpuCopies();  // Some may be bound for the bytes that are about to move.
  const size_t kept = size();
  if (2 * kept + bytes <= capacity_) {
    std::memmove(storage_.get(), front(), kept);
  } else {
    capacity_ = 2 * (kept + bytes);
    auto larger = std::make_unique_for_overwrite<std::byte[]>(capacity_);
    if (kept > 0) std::memcpy(larger.get(), front(), kept);
    storage_ = std::move(larger);
  }
  begin_ = 0;
  end_ = kept;
}

Fabric::Fabric() : listener_(openSocket()), interruption_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  // A random number is unlikely to be that of a dead process which someone still talks to.
  for (;;) {
    if (getrandom(&node_, sizeof node_, 0) < 0) bug("getrandom failed: %s", std::strerror(errno));
    node_ %= 1U << kNodeBits;
    if (attachToNode(bind, listener_, node_)) break;
    if (errno != EADDRINUSE) bug("cannot bind a socket: %s", std::strerror(errno));
  }
  if (interruption_ < 0 || listen(listener_, SOMAXCONN) != 0) bug("cannot listen: %s", std::strerror(errno));
  Link& loop = addLink(-1);
  loop.node = node_;
  loop.asks = loop.serves = true;
}

Link& Fabric::addLink(int socket) {
  constexpr int kBufferBytes = 512 << 10;
  if (socket >= 0) setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &kBufferBytes, sizeof kBufferBytes);
  links_.push_back(std::make_unique<Link>());
  links_.back()->socket = socket;
  return *links_.back();
}

Link* Fabric::linkTo(uint32_t node) {
  for (const auto& link : links_)
    if (link->asks && link->node == node) return link.get();
  const int fd = openSocket();
  if (!attachToNode(connect, fd, node) || !belongsToThisUser(fd)) {
    closeSocket(fd);
    return nullptr;
  }
  Link& link = addLink(fd);
  link.node = node;
  link.asks = true;
  return &link;
}

void Fabric::acceptLinks() {
  for (int fd = openSocket(listener_); fd >= 0; fd = openSocket(listener_)) {
    if (!belongsToThisUser(fd)) {
      closeSocket(fd);
      continue;
    }
    Link& link = addLink(fd);
    link.serves = link.readable = true;
  }
}

bool Fabric::receive() {
  for (size_t i = 2; i < watched_.size(); ++i) links_[i - 2]->readable = watched_[i].revents & ~POLLOUT;
  if (!watched_.empty() && watched_[1].revents) acceptLinks();
  bool moved = false;
  for (const auto& link : links_) {
    if (!link->readable) continue;
    ByteQueue& input = link->asks ? link->replies : link->requests;
    const ssize_t got = recv(link->socket, input.push(kReceiveBytes), kReceiveBytes, 0);
    input.unpush(kReceiveBytes - std::max<ssize_t>(got, 0));
    link->closed = got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR);
    moved |= got > 0;
  }
  return moved;
}

bool Fabric::send() {
  finishGpuCopies();
  bool moved = false;
  for (const auto& link : links_) {
    ByteQueue& output = outputOf(*link);
    if (link->socket < 0 || output.size() == 0) continue;
    const ssize_t sent = ::send(link->socket, output.front(), output.size(), MSG_NOSIGNAL);
    if (sent > 0) {
      output.pop(sent);
      moved = true;
    } else if (errno == EPIPE || errno == ECONNRESET) {
      output.pop(output.size());  // The link stays until the peer's last words have been read.
    }
  }
  return moved;
}

void Fabric::removeClosedLinks() {
  std::erase_if(links_, [](const auto& link) {
    if (link->closed) closeSocket(link->socket);
    return link->closed;
  });
}

void Fabric::prepareToWait() {
  watched_.assign({{interruption_, POLLIN, 0}, {listener_, POLLIN, 0}});
  for (const auto& link : links_)
    watched_.push_back({link->socket, static_cast<short>(outputOf(*link).size() ? POLLIN | POLLOUT : POLLIN), 0});
}

void Fabric::wait(int64_t nanoseconds) {
  const timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ppoll(watched_.data(), watched_.size(), nanoseconds < 0 ? nullptr : &limit, nullptr);
  eventfd_t count = 0;
  if (watched_[0].revents) eventfd_read(interruption_, &count);
}

void Fabric::interrupt() const { eventfd_write(interruption_, 1); }

void Fabric::beforeFork() { socketsMutex.lock(); }

void Fabric::afterForkInParent() { socketsMutex.unlock(); }

void Fabric::afterForkInChild() {
  for (const int fd : openSockets()) close(fd);
  openSockets().clear();
  socketsMutex.unlock();
}

}  // namespace nic_model
