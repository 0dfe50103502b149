#pragma once

#include "transport/tcp/dial.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail {

/// Opens a socket to a peer that does the same, and swaps one message with it. So once it is over, each end watches the
/// other, and either may leave.
class LaneHandshake {
 public:
  /// One of the two `dials`.
  LaneHandshake(Peer& peer, uint32_t lane, bool dials, ByteView message);

  /// Never waits. `Moved` once it is over.
  Flow advance();
  ByteView answer() const { return ByteView(incoming_).subspan(sizeof(uint32_t)); }
  std::unique_ptr<Wire> takeWire() { return std::move(wire_); }
  /// Completes a sentence about the peer, once it is `Closed`.
  std::string failure();

 private:
  Flow open();
  Flow receive();

  Peer& peer_;
  const uint32_t lane_;
  std::unique_ptr<Wire> wire_;
  Bytes outgoing_;
  Bytes incoming_;
  size_t received_ = 0;

  std::mutex mutex_;
  std::optional<std::pair<File, std::string>> dialled_;
  std::optional<Dial> dial_;
};

}  // namespace weft::detail
