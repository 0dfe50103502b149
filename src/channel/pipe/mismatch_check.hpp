#pragma once

#include "channel/pipe/remote_pipes.hpp"

namespace weft::detail {

/// Finds out that this rank waits for a peer on another island in a send or a receive, while the peer waits for it in a
/// later collective. The two use different pipes, so no label shows it.
///
/// A rank that has long waited in a message starts a handshake. The peer answers once it has long waited in a
/// collective. Only the first lane counts, since every message has a share of it.
class MismatchCheck {
 public:
  /// Never waits. Either kind of pipes may be null. A mismatch becomes the fault, and is thrown.
  void advance(ConnectionState& connection, const RemotePipes* collectives, const RemotePipes* messages);

 private:
  /// Where the device waits.
  struct Wait {
    const RemotePipes* pipes;
    bool sends;
    uint64_t position;

    bool operator==(const Wait&) const = default;
    uint64_t call() const { return loadRelaxed(&pipes->pipe(sends).heads->stalledCall); }
  };

  static std::optional<Wait> findWait(const RemotePipes* pipes);
  void compare(Peer& peer, const RemotePipes* collectives, ByteView answer) const;

  std::optional<Wait> wait_;
  Clock::time_point since_;
  std::unique_ptr<PipeHandshake> handshake_;
};

}  // namespace weft::detail
