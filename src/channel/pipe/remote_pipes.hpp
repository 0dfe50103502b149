#pragma once

#include "channel/pipe/rdma_progress.hpp"
#include "channel/pipe/stripe_threads.hpp"

namespace weft::detail {

/// The two pipes of one kind with a rank on another island. Making them needs nothing of the peer, and each stripe
/// connects when the device first uses it.
///
/// `advance` never calls the GPU runtime. A user's `cudaFree` or first launch could block that call until the kernel
/// ends, which waits for `advance`.
class RemotePipes {
 public:
  static constexpr uint32_t kMaxStripes = EndpointServer::kMaxStreams;
  /// In all stripes of a pipe: each needs a label.
  static constexpr uint32_t kMaxSlots = kMaxStripes * PipeHead::kLabels;

  /// `connection` outlives it. Exactly one of the two ends `dials`.
  RemotePipes(ConnectionState& connection, bool dials, PipeKind kind, PipeShape shape, StripeThreads threads = {});

  const Pipe& pipe(bool sends) const { return sends ? outbound_ : inbound_; }
  const StripeThreads& threads() const { return threads_; }
  /// What the peer writes to. Its last grant may come at any time until the endpoint has closed.
  std::shared_ptr<const void> exposed() const;
  /// Serves the stripes of one thread, and says whether anything moved. Throws what goes wrong.
  bool advance(uint32_t thread);

  /// Whether the device has sent what the network proxy has yet to pass on, to a peer that is still there.
  bool hasBacklog() const;
  /// If a status query is open, reports that this rank has waited so long for the peer to take the backlog.
  void reportBacklog(Duration waited) const;
  /// On the CPU: whether some of the backlog may still be in the caller's buffers.
  bool hasNewBacklog() const { return loadRelaxed(&outbound_.heads->filled) > detached_ && hasBacklog(); }
  /// Whether the backlog waits for the first handshake.
  bool hasFirstBacklog() const { return detached_ == 0 && !stripes_[0].progress && hasBacklog(); }
  /// On the CPU: copies the backlog from the caller's buffers into the slots.
  void detachBacklog();

 private:
  struct Words {
    PipeHead heads[2][kMaxStripes];
    PipeTail tails[2][kMaxStripes];
    uint64_t granted[kMaxStripes];
  };

  struct Stripe {
    std::unique_ptr<PipeHandshake> handshake;
    std::unique_ptr<StripeProgress> progress;
    std::optional<Clock::time_point> closedAt;
    Peer::Ping ping;
  };

  PipeHead* allocateSlots();
  PipeHead* exposeSlots(std::shared_ptr<void> block);
  RdmaProgress::End readEnd(ByteView answer) const;
  bool advanceStripe(uint32_t index);
  bool connect(uint32_t index);
  void noteClosed(Stripe& stripe, const std::string& how);

  ConnectionState& connection_;
  const bool hasRdma_ = connection_.carrier().hasRdma();
  const bool dials_;
  const StripeThreads threads_;
  const uint32_t firstHandshake_;
  const std::shared_ptr<Words> words_;
  const std::shared_ptr<uint64_t> positions_;
  std::shared_ptr<void> slots_;
  RdmaProgress::End own_;  ///< Without RDMA, it has only its shape.
  Pipe outbound_{};
  Pipe inbound_{};
  uint64_t detached_ = 0;  ///< No slot before this points into the caller's buffer.
  std::array<Stripe, kMaxStripes> stripes_;
};

}  // namespace weft::detail
