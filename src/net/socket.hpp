#pragma once

// Non-blocking stream sockets.

#include <deque>
#include <span>

#include "base/file.hpp"
#include "net/address.hpp"

namespace weft::detail {

File openSocket(int family);
File listenAt(const Address& address);
/// While it is open, the kernel picks that port for no socket, but `listenAt` can still have it.
File reservePort(const Address& address);
/// A dialler of a local port at which nobody listens can be given that very port, and TCP then connects it to itself.
bool isConnectedToItself(const File& socket);
/// Sets `TCP_DEFER_ACCEPT`, so that clients that have sent data are accepted ahead of silent ones.
void holdSilentClientsBack(const File& listener);
/// The address that a socket is bound to, with its port.
Address boundAddress(const File& socket);
/// This host's address on the way to `target`, with port 0. Sends nothing.
Address addressToward(const Address& target);
/// Empty, with `errno` set, if there is no client to take.
File acceptClient(const File& listener);
/// How often this process has had no descriptor for a client.
uint64_t clientsLeftWaiting();

/// While this is on, errors that the network reports for a TCP socket are kept, and each ends the connection.
void keepNetworkErrors(const File& socket, int family, bool keeps);
bool hasNetworkError(const File& socket);

/// Like `send`. `attached` travels with the first byte.
ssize_t sendSome(const File& socket, ByteView bytes, const File& attached);
/// Like `recv`. Files that come along are added to `files`.
ssize_t receiveSome(const File& socket, std::span<char> room, std::deque<File>& files);

/// The process at the other end of a Unix socket, or 0 if this one cannot see it.
pid_t peerProcess(const File& socket);
/// Whether that process runs as this one's user.
bool isOwnUsers(const File& socket);

}  // namespace weft::detail
