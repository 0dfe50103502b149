#include "cli/channels/plain_socket.hpp"

#include <netinet/in.h>
#include <unistd.h>

#include <cerrno>

namespace weft::cli {

namespace {

template <class Result>
Result check(Result result) {
  if (result < 0) throw SysError("the plain socket failed", errno);
  return result;
}

/// Its calls give up after half a minute.
std::shared_ptr<const int> own(int descriptor) {
  const timeval limit{30, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(check(descriptor), SOL_SOCKET, option, &limit, sizeof limit);
  return {new int(descriptor), [](const int* held) { close(*held), delete held; }};
}

}  // namespace

PlainSocket::PlainSocket(Ranks& ranks) : sends_(ranks.rank() == 0), socket_(own(socket(AF_INET, SOCK_STREAM, 0))) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (sends_) {
    check(bind(*socket_, generic, size));
    check(listen(*socket_, 1));
    check(getsockname(*socket_, generic, &size));
  }
  ranks.share(&address, size);
  if (sends_) {
    socket_ = own(accept(*socket_, nullptr, nullptr));
  } else {
    check(connect(*socket_, generic, size));
  }
}

void PlainSocket::transfer(void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    char* rest = static_cast<char*>(data) + done;
    const ssize_t moved =
        check(sends_ ? send(*socket_, rest, bytes - done, MSG_NOSIGNAL) : recv(*socket_, rest, bytes - done, 0));
    if (moved == 0) throw Error("the plain socket was closed", ErrorCode::RemoteError);
    done += moved;
  }
}

}  // namespace weft::cli
