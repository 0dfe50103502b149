#include "net/handshake.hpp"

#include <algorithm>

namespace weft::detail {

namespace {

/// The last character is the version of everything that travels on links.
constexpr std::array<char, 8> kLinkMark{'w', 'e', 'f', 't', 'l', 'n', 'k', '2'};
constexpr size_t kHandshakeBytes = sizeof kLinkMark + sizeof(Token);

}  // namespace

Bytes Handshake::opening() const { return Writer().put(kLinkMark).put(ownNonce_).take(); }

size_t Handshake::expectedBytes() const {
  if (role_ == Role::Server) return received_ == 0 ? kHandshakeBytes + sizeof(Key) : 0;
  if (received_ == 0) return kHandshakeBytes;
  return received_ == 1 ? sizeof(Key) : 0;
}

bool Handshake::mayStartWith(ByteView start) const {
  // The version is not compared here, so that a peer of another one gets an answer and can report the mismatch.
  const ByteView name = start.first(std::min(start.size(), kLinkMark.size() - 1));
  return received_ > 0 || std::equal(name.begin(), name.end(), kLinkMark.begin());
}

std::optional<Bytes> Handshake::advance(ByteView message) {
  Reader reader(message, "handshake");
  if (received_ == 0) {
    if (reader.get<std::array<char, 8>>() != kLinkMark) return std::nullopt;
    peerNonce_ = reader.get<Token>();
  }
  Writer answer;
  if (role_ == Role::Server) {
    if (!sameProof(reader.get<Key>(), proofOf(Role::Client))) return std::nullopt;
    answer.put(proofOf(Role::Server));
  } else if (received_ == 0) {
    answer.put(proofOf(Role::Client));
  } else if (!sameProof(reader.get<Key>(), proofOf(Role::Server))) {
    return std::nullopt;
  }
  ++received_;
  return answer.take();
}

Key Handshake::proofOf(Role role) const {
  const bool serving = role_ == Role::Server;
  const Bytes message =
      Writer().put(role).put(serving ? ownNonce_ : peerNonce_).put(serving ? peerNonce_ : ownNonce_).take();
  return authenticate(key_, {message.data(), message.size()});
}

}  // namespace weft::detail
