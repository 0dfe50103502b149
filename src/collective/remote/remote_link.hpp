#pragma once

#include "collective/remote/greeting.hpp"
#include "collective/remote/rdma_courier.hpp"

namespace weft::detail {

/// The two pipes with a rank on another island. Making it needs nothing of the peer, and each lane connects when the
/// device first uses it.
///
/// Its relay makes no call of the GPU runtime, which a user's `cudaFree` or first launch could hold up for as long as
/// the kernel waits for the relay.
class RemoteLink {
 public:
  struct Options {
    std::shared_ptr<Context> context;
    Endpoint local;
    Endpoint remote;
    ConnectionRole role;
    bool dials;
    /// Over TCP and over a NIC.
    PipeShape socketShape;
    PipeShape rdmaShape;
  };

  /// Else a link takes sockets: Unix ones within a host, and TCP between hosts.
  static bool takesNic(const Endpoint& local, const Endpoint& remote, const std::string& peerName);

  explicit RemoteLink(const Options& options);

  const Pipe& pipe(bool sends) const { return sends ? outbound_ : inbound_; }
  /// Each socket keeps a thread busy, and one drives all of a NIC's lanes.
  uint32_t threadsFor(uint64_t bytes) const { return connection_ ? 1 : outbound_.shape.lanesFor(bytes); }
  /// What the peer writes to. Its last grant may come at any time until the endpoint has closed.
  std::shared_ptr<const void> exposed() const;
  /// Serves the lanes of one thread, and says whether anything moved. What goes wrong is a fault.
  bool advance(uint32_t thread) noexcept;

 private:
  static constexpr uint32_t kMaxLanes = Service::kMaxLanes;

  struct Words {
    PipeHead heads[2][kMaxLanes];
    PipeTail tails[2][kMaxLanes];
    uint64_t granted[kMaxLanes];
  };

  struct Lane {
    std::optional<Greeting> greeting;
    std::unique_ptr<Courier> courier;
    std::optional<Clock::time_point> closedAt;
    Peer::RollCall rollCall;
  };

  void allocateSlots(const Options& options, uint64_t bytes);
  bool advanceLane(uint32_t index);
  bool connect(uint32_t index);
  void noteClosed(Lane& lane, const std::string& how);

  const bool dials_;
  const std::shared_ptr<Words> words_;
  const std::shared_ptr<uint64_t> positions_;
  std::shared_ptr<void> slots_;
  RdmaCourier::Memories memories_;

  std::shared_ptr<ConnectionState> connection_;  ///< Only over a NIC.
  std::optional<Peer> ownPeer_;                  ///< Only without that.
  Peer* peer_;
  Pipe outbound_{};
  Pipe inbound_{};
  std::array<Lane, kMaxLanes> lanes_;
};

}  // namespace weft::detail
