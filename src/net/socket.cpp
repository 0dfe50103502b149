#include "net/socket.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <atomic>

#include "base/file.hpp"

namespace weft::detail {

namespace {

std::atomic<uint64_t> acceptsWithoutDescriptor = 0;

void set(const File& socket, int level, int option, int value = 1) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

/// A message of one stretch of bytes, with room for one file.
struct Message {
  Message(const char* data, size_t size) : part{const_cast<char*>(data), size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
  }

  void useControl() {
    header.msg_control = control.data();
    header.msg_controllen = CMSG_LEN(sizeof(int));
  }

  iovec part;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
};

ucred credentialsOfPeer(const File& socket) {
  ucred peer{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace

File openSocket(int family) {
  const ReservedStandardDescriptors reserved;
  File opened(checkSystem(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "open a socket"));
  if (family == AF_UNIX) return opened;
  // For diallers too, or one that is given rank 0's port would keep rank 0 from listening there.
  set(opened, SOL_SOCKET, SO_REUSEADDR);
  // Accepted sockets inherit these. A stream has no heartbeats, so the kernel closes one whose host has vanished.
  constexpr int kIdleSeconds = 300;
  set(opened, IPPROTO_TCP, TCP_NODELAY);
  set(opened, SOL_SOCKET, SO_KEEPALIVE);
  set(opened, IPPROTO_TCP, TCP_KEEPIDLE, kIdleSeconds);
  return opened;
}

File listenAt(const Address& address) {
  File listener = openSocket(address.family());
  // An address without a port is one of this host's, which its interface may have lost for now.
  if (address.family() != AF_UNIX && address == address.withoutPort()) set(listener, IPPROTO_IP, IP_FREEBIND);
  if (bind(listener.get(), address.get(), address.size()) != 0 || listen(listener.get(), SOMAXCONN) != 0) {
    const int code = errno;
    throw SysError("could not listen at " + address.toString(), code);
  }
  return listener;
}

File reservePort(const Address& address) {
  File holder = openSocket(address.family());
  return bind(holder.get(), address.get(), address.size()) == 0 ? std::move(holder) : File();
}

bool isConnectedToItself(const File& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* peer = reinterpret_cast<sockaddr*>(&storage);
  return getpeername(socket.get(), peer, &size) == 0 && Address(peer, size) == boundAddress(socket);
}

void holdSilentClientsBack(const File& listener) {
  constexpr int kSeconds = 1;  // The least, because the kernel's room for them is limited.
  set(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, kSeconds);
}

Address boundAddress(const File& socket) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  checkSystem(getsockname(socket.get(), address, &size), "read a socket's address");
  return {address, size};
}

Address addressToward(const Address& target) {
  const ReservedStandardDescriptors reserved;
  const File probe(checkSystem(socket(target.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket"));
  checkSystem(connect(probe.get(), target.get(), target.size()), "find a route to the other ranks");
  return boundAddress(probe).withoutPort();
}

File acceptClient(const File& listener) {
  const ReservedStandardDescriptors reserved;
  const int client = accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (client < 0 && errno == EMFILE) ++acceptsWithoutDescriptor;
  return client < 0 ? File() : File(client);
}

uint64_t clientsLeftWaiting() { return acceptsWithoutDescriptor; }

void keepNetworkErrors(const File& socket, int family, bool keeps) {
  if (family != AF_UNIX) set(socket, IPPROTO_IP, IP_RECVERR, keeps ? 1 : 0);
  if (family == AF_INET6) set(socket, IPPROTO_IPV6, IPV6_RECVERR, keeps ? 1 : 0);
}

bool hasNetworkError(const File& socket) {
  msghdr header{};
  return recvmsg(socket.get(), &header, MSG_ERRQUEUE | MSG_DONTWAIT) >= 0;
}

ssize_t sendSome(const File& socket, ByteView bytes, const File& attached) {
  Message message(bytes.data(), bytes.size());
  if (attached) {
    message.useControl();
    cmsghdr* control = CMSG_FIRSTHDR(&message.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    const int descriptor = attached.get();
    std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
  }
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL);
}

ssize_t receiveSome(const File& socket, std::span<char> room, std::deque<File>& files) {
  Message message(room.data(), room.size());
  message.useControl();
  const ssize_t received =
      aboveStandardDescriptors([&] { return recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC); });
  const cmsghdr* control = received > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int))) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
    files.emplace_back(descriptor);
  }
  return received;
}

pid_t peerProcess(const File& socket) { return credentialsOfPeer(socket).pid; }

bool isOwnUsers(const File& socket) { return credentialsOfPeer(socket).uid == geteuid(); }

}  // namespace weft::detail
