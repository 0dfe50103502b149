#pragma once

// Non-blocking stream sockets.

#include <deque>
#include <span>

#include "base/file.hpp"
#include "net/address.hpp"

namespace weft::detail {

File openSocket(int family);
File listenAt(const Address& address);
/// The address that a socket is bound to, with its port.
Address boundAddress(const File& socket);
/// This host's address on the way to `target`, with port 0. Sends nothing.
Address addressToward(const Address& target);
/// Empty, with `errno` set, if there is no client to take.
File acceptClient(const File& listener);

/// Like `send`. `attached` travels with the first byte.
ssize_t sendSome(const File& socket, ByteView bytes, const File& attached);
/// Like `recv`. Files that come along are added to `files`.
ssize_t receiveSome(const File& socket, std::span<char> room, std::deque<File>& files);

/// The process at the other end of a Unix socket, or 0 if this one cannot see it.
pid_t peerProcess(const File& socket);

}  // namespace weft::detail
