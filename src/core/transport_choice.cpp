#include "core/transport_choice.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"
#include "transport/local/local_carrier.hpp"

namespace weft::detail {

namespace {

bool hasNic(const Endpoint& endpoint) { return inside(endpoint).rdmaAddress.nics > 0; }

/// NICs beyond the eighth have no name of their own.
Transport rdmaTransportOf(const Endpoint& endpoint) {
  if (isRdma(endpoint.transport())) return endpoint.transport();
  const size_t index = rdmaTransport().nicOf(inside(endpoint).rdmaAddress);
  return transportOfNic(std::min<size_t>(index, AllIBTransports.count() - 1));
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
    throwInvalid("the transport CudaIpc is not available, because {}; use SharedMemory or Auto", messageOf(error));
  }
}

std::shared_ptr<RdmaEndpoint> openRdmaEndpoint(const EndpointConfig& config, Reach reach) {
  const auto open = [&] { return rdmaTransport().openEndpoint(config.transport, config.device, config.ib); };
  if (isRdma(config.transport)) return open();
  if (config.transport != Transport::Auto || reach == Reach::ThisHost || settings::kIbDisable.flag()) return nullptr;
  // Mistakes in the settings, and a NIC or mode that was asked for by name, are not passed over in silence.
  rdmaTransport().modeOf(config.ib);
  if (config.ib.deviceIndex >= 0 || config.ib.mode == IbConfig::Mode::Device) return open();
  const bool hasNics = !rdmaTransport().nicNames().empty();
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
  if (!hasNic(local) && !hasNic(remote)) {
    return {Transport::Ethernet, "they are on different hosts, and neither has an RDMA NIC in use"};
  }
  if (!hasNic(local) || !hasNic(remote)) {
    return {Transport::Ethernet, "they are on different hosts, and only one has an RDMA NIC in use", true};
  }
  if (!rdmaTransport().shareFabric(inside(local).rdmaAddress, inside(remote).rdmaAddress)) {
    return {Transport::Ethernet, "they are on different hosts, with NICs on different fabrics", true};
  }
  return {Transport::IB0, "they are on different hosts, with NICs on one fabric"};
}

Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  const Transport ours = local.transport();
  const Transport theirs = remote.transport();
  if (ours != Transport::Auto && theirs != Transport::Auto && ours != theirs && !(isRdma(ours) && isRdma(theirs))) {
    throwInvalid("this endpoint uses {}, but that of {} uses {}", printed(ours), peerName, printed(theirs));
  }
  const bool sameHost = local.hostHash() == remote.hostHash();
  Transport chosen = ours != Transport::Auto ? ours : theirs;
  if (chosen == Transport::Auto) chosen = chooseForAuto(local, remote).transport;

  if (isRdma(chosen) && !(hasNic(local) && hasNic(remote))) {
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
  return isRdma(chosen) ? rdmaTransportOf(local) : chosen;
}

Transport transportOfPeer(Transport ours, const Endpoint& remote) {
  return isRdma(ours) ? rdmaTransportOf(remote) : ours;
}

std::unique_ptr<Carrier> makeCarrier(Transport transport, const Endpoint& local, const Endpoint& remote, Peer& peer,
                                     bool isOnlyForPipes) {
  if (isRdma(transport)) return inside(local).rdma->makeCarrier(peer, inside(remote).rdmaAddress);
  // Without RDMA, pipes have sockets of their own, so they need no stream, staging memory or GPU queue.
  if (isOnlyForPipes) return std::make_unique<StreamCarrier>(peer, peer.serviceAddress(), 1);
  if (transport != Transport::Ethernet) return std::make_unique<LocalCarrier>(peer, transport, local.device());
  if (isGpu(local.device())) StagingSlot::preparePool(local.device());
  // An Auto endpoint that expects no other host has opened no port.
  const Address& address = peer.tcpAddress().empty() ? peer.serviceAddress() : peer.tcpAddress();
  auto carrier = std::make_unique<StreamCarrier>(peer, address, StreamCarrier::tcpStreams());
  carrier->dialStream();
  return carrier;
}

}  // namespace weft::detail
