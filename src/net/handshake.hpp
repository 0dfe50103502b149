#pragma once

#include <optional>

#include "base/key.hpp"
#include "base/serialization.hpp"

namespace weft::detail {

/// Both ends of a link prove that they hold its key, in messages of fixed sizes:
///
///     both: magic, nonce      client: proof      server: proof
///
/// Each proof is an HMAC of its sender's role and both nonces. The client's goes first, so a stranger who dials gets
/// nothing to guess the key from. The server takes the client's two messages as one.
class Handshake {
 public:
  enum class Role { Client, Server };

  Handshake(Role role, const Key& key) : role_(role), key_(key) {}

  /// What to send as soon as the socket is connected.
  Bytes opening() const;
  /// The size of the next message; 0 once the peer has proved itself.
  size_t expectedBytes() const;
  /// Whether `start` is a valid prefix of that message.
  bool mayStartWith(ByteView start) const;
  /// Takes that message. Returns the answer, which may be empty, or nothing if the peer failed.
  std::optional<Bytes> advance(ByteView message);

  /// What a server with too many pending clients sends in place of its proof. The client then dials again.
  static Bytes comeAgain() { return Bytes(sizeof(Key)); }

 private:
  Key proofOf(Role role) const;

  Role role_;
  Key key_;
  Token ownNonce_ = makeRandom<Token>();
  Token peerNonce_{};
  int received_ = 0;
};

}  // namespace weft::detail
