#pragma once

#include "channel/pipe/mismatch_check.hpp"

namespace weft::detail {

/// What a rank has with one on another island. Making it needs nothing of the peer.
class RemoteLink {
 public:
  struct Options {
    std::shared_ptr<Context> context;
    Endpoint local;
    Endpoint remote;
    ConnectionRole role;
    bool dials;
  };

  /// Else a link takes sockets: Unix ones within a host, and TCP between hosts.
  static bool takesNic(const Endpoint& local, const Endpoint& remote, const std::string& peerName);

  explicit RemoteLink(const Options& options);

  bool isOverNic() const { return connection_ != nullptr; }
  /// Null until they are opened. Any thread may ask.
  RemotePipes* pipes(PipeKind kind) const { return opened_[static_cast<size_t>(kind)].load(std::memory_order_acquire); }
  RemotePipes& open(PipeKind kind, PipeShape shape);
  /// Serves the lanes of one thread, and says whether anything moved. What goes wrong is a fault.
  bool advance(uint32_t thread) noexcept;

 private:
  const std::shared_ptr<Context> context_;
  const Device device_;
  const bool dials_;
  std::shared_ptr<ConnectionState> connection_;  ///< Only over a NIC.
  std::optional<Peer> ownPeer_;                  ///< Only without that.
  Peer* peer_;
  std::array<std::unique_ptr<RemotePipes>, kPipeKinds> pipes_;
  std::array<std::atomic<RemotePipes*>, kPipeKinds> opened_{};  ///< Publishes those to the network proxy's threads.
  MismatchCheck mismatchCheck_;
};

}  // namespace weft::detail
