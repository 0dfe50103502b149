#pragma once

// For tests that play a peer byte by byte.

#include <fcntl.h>

#include "net/handshake.hpp"
#include "net/socket.hpp"

namespace weft::test {

inline detail::Bytes clientsOpening() { return detail::Handshake(detail::Handshake::Role::Client, {}).opening(); }

/// A blocking socket, whose calls give up after `limit`.
class RawSocket {
 public:
  explicit RawSocket(detail::File socket, timeval limit = {60, 0}) : socket_(std::move(socket)) {
    fcntl(socket_.get(), F_SETFL, 0);
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(socket_.get(), SOL_SOCKET, option, &limit, sizeof limit);
  }

  /// If nobody listens there, it is closed from the start.
  static RawSocket dial(const detail::Address& address) {
    RawSocket raw(detail::openSocket(address.family()));
    std::ignore = connect(raw.socket_.get(), address.get(), address.size());
    return raw;
  }

  bool send(detail::ByteView bytes) const {
    return ::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
  }
  detail::Bytes receive(size_t size) const {
    detail::Bytes bytes(size);
    bytes.resize(std::max<ssize_t>(recv(socket_.get(), bytes.data(), size, MSG_WAITALL), 0));
    return bytes;
  }
  template <class T>
  T receive() const {
    return detail::Reader(receive(sizeof(T)), "frame").get<T>();
  }
  /// Does the dialler's part of a link's handshake, and says whether it was let in.
  bool prove(const detail::Key& key) const {
    detail::Handshake handshake(detail::Handshake::Role::Client, key);
    send(handshake.opening());
    while (const size_t size = handshake.expectedBytes()) {
      const detail::Bytes message = receive(size);
      const std::optional<detail::Bytes> answer = message.size() == size ? handshake.advance(message) : std::nullopt;
      if (!answer || (!answer->empty() && !send(*answer))) return false;
    }
    return true;
  }
  void hangUp() const { shutdown(socket_.get(), SHUT_WR); }
  /// Skips replies.
  bool isClosed() const {
    std::array<char, 4096> rest{};
    ssize_t received = 1;
    while (received > 0) received = recv(socket_.get(), rest.data(), rest.size(), 0);
    return received == 0 || errno == ECONNRESET;
  }

 private:
  detail::File socket_;
};

}  // namespace weft::test
