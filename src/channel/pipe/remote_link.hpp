#pragma once

#include "channel/pipe/remote_pipes.hpp"

namespace weft::detail {

/// Detects that this rank waits for a peer on another island in a send or a receive, while the peer waits for it in a
/// later collective. The two use different pipes, so no label shows it.
///
/// A rank that has long waited in a message starts a handshake. The peer answers once it has long waited in a
/// collective. Only the first stripe counts, since every message has a share of it.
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
    uint64_t call() const { return loadRelaxed(&pipes->pipe(sends).tails->stalledCall); }
  };

  static std::optional<Wait> findWait(const RemotePipes* pipes);
  void compare(Peer& peer, const RemotePipes* collectives, ByteView answer) const;

  std::optional<Wait> wait_;
  Clock::time_point since_;
  std::unique_ptr<PipeHandshake> handshake_;
};

/// The connection to a rank on another island, and the pipes on it. Making it needs nothing of the peer.
class RemoteLink {
 public:
  /// Exactly one of the two ends `dials`. Sockets are spread over `threads`, and thread 0 drives all NICs.
  RemoteLink(std::shared_ptr<ConnectionState> connection, bool dials, StripeThreads threads)
      : connection_(std::move(connection)), dials_(dials), threads_(hasRdma() ? StripeThreads() : threads) {}

  bool hasRdma() const { return connection_->carrier().hasRdma(); }
  /// Null until they are opened. Any thread may ask.
  RemotePipes* pipes(PipeKind kind) const { return opened_[static_cast<size_t>(kind)].load(std::memory_order_acquire); }
  RemotePipes& open(PipeKind kind, PipeShape shape);
  /// Serves the stripes of one thread, and says whether anything moved. What goes wrong is a fault.
  bool advance(uint32_t thread) noexcept;

 private:
  const std::shared_ptr<ConnectionState> connection_;
  const bool dials_;
  const StripeThreads threads_;
  std::array<std::unique_ptr<RemotePipes>, kPipeKinds> pipes_;
  std::array<std::atomic<RemotePipes*>, kPipeKinds> opened_{};  ///< Publishes those to the network proxy's threads.
  MismatchCheck mismatchCheck_;
};

}  // namespace weft::detail
