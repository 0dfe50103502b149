#pragma once

#include "channel/pipe/mismatch_check.hpp"

namespace weft::detail {

/// The connection to a rank on another island, and the pipes on it. Making it needs nothing of the peer.
class RemoteLink {
 public:
  /// Exactly one of the two ends `dials`.
  RemoteLink(std::shared_ptr<ConnectionState> connection, bool dials)
      : connection_(std::move(connection)), dials_(dials) {}

  bool hasRdma() const { return connection_->carrier().hasRdma(); }
  /// Null until they are opened. Any thread may ask.
  RemotePipes* pipes(PipeKind kind) const { return opened_[static_cast<size_t>(kind)].load(std::memory_order_acquire); }
  RemotePipes& open(PipeKind kind, PipeShape shape);
  /// Serves the lanes of one thread, and says whether anything moved. What goes wrong is a fault.
  bool advance(uint32_t thread) noexcept;

 private:
  const std::shared_ptr<ConnectionState> connection_;
  const bool dials_;
  std::array<std::unique_ptr<RemotePipes>, kPipeKinds> pipes_;
  std::array<std::atomic<RemotePipes*>, kPipeKinds> opened_{};  ///< Publishes those to the network proxy's threads.
  MismatchCheck mismatchCheck_;
};

}  // namespace weft::detail
