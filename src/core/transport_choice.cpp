#include "core/transport_choice.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"
#include "transport/ib/host_names.hpp"
#include "transport/ib/ib_carrier.hpp"
#include "transport/local/local_carrier.hpp"

namespace weft::detail {

namespace {

bool isIb(Transport transport) { return AllIBTransports.has(transport); }

const std::vector<ib::PortAddress>& railsOf(const Endpoint& endpoint) { return inside(endpoint).nics.rails; }

/// NICs beyond the eighth have no name of their own.
Transport ibTransportOf(const Endpoint& endpoint) {
  if (isIb(endpoint.transport())) return endpoint.transport();
  const uint32_t index = std::min<uint32_t>(railsOf(endpoint).front().index, AllIBTransports.count() - 1);
  return static_cast<Transport>(static_cast<uint32_t>(Transport::IB0) + index);
}

}  // namespace

void requireTransport(Transport transport) {
  if (transport <= Transport::Unknown || transport >= Transport::NumTransports) {
    throwInvalid("the transport {} is not available; use CudaIpc, SharedMemory, IB0 to IB7, Ethernet or Auto",
                 printed(transport));
  }
  if (transport != Transport::CudaIpc) return;
  try {
    requireGpu();
  } catch (const Error& error) {
    throwInvalid("the transport CudaIpc is not available, because {}; use SharedMemory or Auto", error.what());
  }
}

std::shared_ptr<ib::IbEndpoint> openIbEndpoint(const EndpointConfig& config, Reach reach) {
  const auto open = [&] { return std::make_shared<ib::IbEndpoint>(config.transport, config.device, config.ib); };
  if (isIb(config.transport)) return open();
  if (config.transport != Transport::Auto || reach == Reach::ThisHost || settings::kIbDisable.flag()) return nullptr;
  // Mistakes in the settings, and a NIC or mode that was asked for by name, are not passed over in silence.
  if (const ib::Options options(config.ib); config.ib.deviceIndex >= 0 || config.ib.mode == ib::Mode::Device)
    return open();
  const bool hasNics = !ibDeviceNames().empty();
  try {
    return hasNics ? open() : nullptr;
  } catch (const BaseError& error) {
    static std::atomic_flag warned;
    if (!warned.test_and_set())
      log(LogLevel::Warning, text("other hosts are reached over TCP, since {}", error.what()));
    return nullptr;
  }
}

AutoChoice chooseForAuto(const Endpoint& local, const Endpoint& remote) {
  if (local.hostHash() == remote.hostHash()) {
    // A process without a GPU can use CudaIpc too, since its peer then moves the GPU's data.
    const bool hasGpu = isGpu(local.device()) || isGpu(remote.device());
    return {hasGpu ? Transport::CudaIpc : Transport::SharedMemory, "they are on one host"};
  }
  const std::vector<ib::PortAddress>& ours = railsOf(local);
  const std::vector<ib::PortAddress>& theirs = railsOf(remote);
  if (ours.empty() && theirs.empty()) {
    return {Transport::Ethernet, "they are on different hosts, and neither has an InfiniBand NIC in use"};
  }
  if (ours.empty() || theirs.empty()) {
    return {Transport::Ethernet, "they are on different hosts, and only one has an InfiniBand NIC in use", true};
  }
  if (!ib::shareFabric(ours.front(), theirs.front())) {
    return {Transport::Ethernet, "they are on different hosts, with NICs on different fabrics", true};
  }
  return {Transport::IB0, "they are on different hosts, with NICs on one fabric"};
}

Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  const Transport ours = local.transport();
  const Transport theirs = remote.transport();
  if (ours != Transport::Auto && theirs != Transport::Auto && ours != theirs && !(isIb(ours) && isIb(theirs))) {
    throwInvalid("this endpoint uses {}, but that of {} uses {}", printed(ours), peerName, printed(theirs));
  }
  const bool sameHost = local.hostHash() == remote.hostHash();
  const bool haveNics = !railsOf(local).empty() && !railsOf(remote).empty();
  Transport chosen = ours != Transport::Auto ? ours : theirs;
  if (chosen == Transport::Auto) chosen = chooseForAuto(local, remote).transport;

  if (isIb(chosen) && !haveNics) {
    throwInvalid("of this endpoint and that of {}, one uses {}, and the other has no NIC open; name one at both ends",
                 peerName, printed(chosen));
  }
  if (!sameHost && !crossesHosts(chosen)) {
    throwInvalid("{} is on another host, and {} works only within one; use Ethernet or Auto", peerName,
                 printed(chosen));
  }
  if (!sameHost && (inside(local).address.tcp.empty() || inside(remote).address.tcp.empty())) {
    throwInvalid("{} is on another host, and one of the two has no network interface that is up", peerName);
  }
  return isIb(chosen) ? ibTransportOf(local) : chosen;
}

Transport transportOfPeer(Transport ours, const Endpoint& remote) { return isIb(ours) ? ibTransportOf(remote) : ours; }

std::unique_ptr<Carrier> makeCarrier(Transport transport, const Endpoint& local, const Endpoint& remote, Peer& peer) {
  if (isIb(transport)) return std::make_unique<ib::IbCarrier>(peer, *inside(local).ibEndpoint, inside(remote).nics);
  if (transport != Transport::Ethernet) return std::make_unique<LocalCarrier>(peer, transport, local.device());
  if (isGpu(local.device())) StagingSlot::preparePool(local.device());
  // An Auto endpoint that expects no other host has opened no port.
  const Address& address = peer.tcpAddress().empty() ? peer.serviceAddress() : peer.tcpAddress();
  return std::make_unique<StreamCarrier>(peer, address, StreamCarrier::tcpStreams());
}

}  // namespace weft::detail
