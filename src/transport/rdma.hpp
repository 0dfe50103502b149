#pragma once

// All that the rest of the library knows of the RDMA transport, which serves `IB0` to `IB7`.

#include <weft/device/nic_path.hpp>
#include <weft/ib_config.hpp>

#include "platform/peer_level.hpp"
#include "transport/carrier.hpp"

namespace weft::detail {

inline bool isRdma(Transport transport) { return AllIBTransports.has(transport); }
/// The transport that names the host's NIC with this index.
inline Transport transportOfNic(size_t index) {
  return static_cast<Transport>(static_cast<size_t>(Transport::IB0) + index);
}

/// What an endpoint tells its peers about its NICs.
struct RdmaAddress {
  Token sink{};  ///< The region of a cell on its device, whose contents do not matter.
  uint32_t nics = 0;
  Bytes ports;  ///< Opaque outside the transport.
};

/// An endpoint's open NICs. It is made and destroyed on users' threads, and outlives what it makes.
class RdmaEndpoint {
 public:
  virtual ~RdmaEndpoint() = default;
  virtual RdmaAddress address() const = 0;
  /// Needs nothing of the peer. Throws if the NICs cannot work together.
  virtual std::unique_ptr<Carrier> makeCarrier(Peer& peer, const RdmaAddress& remote) = 0;
  virtual std::shared_ptr<SetupServer> makeSetupServer(EndpointServer& server, Refusals refusals) = 0;
  /// Lets signals reach the region, which is a cell, for as long as the endpoint lives.
  virtual void adoptCell(Region& cell) = 0;
};

/// A queue on which a device posts to one peer.
class DevicePath {
 public:
  virtual ~DevicePath() = default;
  /// What a device starts from, in memory of its own.
  virtual const NicPath& start() const = 0;
  /// Lets what has been posted finish, within the time limit.
  virtual void finish() const noexcept = 0;
};

/// The capability of a carrier whose device posts to the NIC itself. Calls that set something up wait for the peer.
class DevicePosting {
 public:
  virtual ~DevicePosting() = default;
  /// These two throw unless the NIC can reach the memory.
  virtual NicWindow localWindow(const Memory& memory) = 0;
  virtual NicWindow remoteWindow(const Memory& memory) = 0;

  /// Whether the two have the same device, NIC and kind of queue, so that one's local windows serve both.
  virtual bool sharesNicWith(const DevicePosting& other) const = 0;
  /// `sibling` is null, or a path of a carrier that shares the NIC. The two use one queue if the NIC allows.
  virtual std::unique_ptr<DevicePath> openPath(const DevicePath* sibling) = 0;

  /// What the connection's port channels post on, in the device's memory. The first call opens it.
  virtual NicPath* portPath() = 0;
  virtual void finishPortPosts() const noexcept = 0;
  /// A count that is past all their posts that happen before the call.
  virtual uint64_t portPosts() const = 0;
  /// Never waits. True once later operations are ordered after those posts, and a flush covers them.
  virtual bool isBehindPortPosts(uint64_t posts) = 0;
};

/// One NIC's part in what `Transport::Auto` chooses for a device.
struct NicReport {
  std::string name;
  bool isChosen = false;  ///< The first such is the device's own, and the others take stripes.
  int gigabits = 0;       ///< Each second. It is 0, and the link layer empty, if no port could be opened.
  std::string linkLayer{};
  std::optional<PeerLevel> distance{};  ///< From a GPU, if sysfs says.
  bool usesGpuDirect = false;           ///< It is chosen, and a team's messages go straight to the GPU's memory.
  std::string why{};                    ///< Full sentences.
  std::string advice{};                 ///< What to change for a faster route; empty if nothing.
};

/// The host's NICs. An index counts among `nicNames`, and an error says what to change.
class RdmaTransport {
 public:
  struct NicStatus {
    std::string name;
    int numaNode;
    bool isAllowed;     ///< By the settings.
    std::string port;   ///< The one that would be used; empty if there is none.
    std::string error;  ///< Why an allowed NIC has none.
  };

  virtual ~RdmaTransport() = default;

  /// The NICs that `IB0`, `IB1` and so on stand for.
  virtual std::vector<std::string> nicNames() const = 0;
  /// Completes a sentence with what there is, and what to do if that is nothing.
  virtual std::string describeNics() const = 0;
  /// The best for a resolved device, by link layer, speed and distance. Throws if none can be used.
  virtual uint32_t nearestNic(Device device, const IbConfig& config) const = 0;
  /// For `weft doctor`: all NICs, the best first, and then those that cannot be used. It registers some of a GPU's
  /// memory to see whether that works. Throws if a setting has a mistake.
  virtual std::vector<NicReport> explainNicChoice(Device device) const = 0;
  /// For `weft doctor`: all NICs, allowed or not. If there is none, it sets `whyNone`.
  virtual std::vector<NicStatus> inspectNics(std::string& whyNone) const = 0;

  /// The mode that the configuration or the settings ask for. Throws if either has a mistake.
  virtual IbConfig::Mode modeOf(const IbConfig& config) const = 0;
  /// For a resolved device. `Auto` takes the NIC that `nearestNic` names.
  virtual std::shared_ptr<RdmaEndpoint> openEndpoint(Transport transport, Device device,
                                                     const IbConfig& config) const = 0;

  /// Throws if an address that was received is malformed.
  virtual void validate(const RdmaAddress& address) const = 0;
  /// These two are for addresses with NICs. The index is that of the endpoint's own, on its host.
  virtual uint32_t nicOf(const RdmaAddress& address) const = 0;
  virtual bool shareFabric(const RdmaAddress& one, const RdmaAddress& other) const = 0;

  /// Throws if there are fewer.
  std::string nicName(size_t index) const;
};

/// The only link to the implementation: `transport/ib` defines it, or `no_rdma.cpp` in a build without that.
const RdmaTransport& rdmaTransport();

}  // namespace weft::detail
