#include "core/transport_choice.hpp"

#include "core/state.hpp"
#include "transport/local/local_carrier.hpp"

namespace weft::detail {

void requireTransport(Transport transport) {
  if (transport == Transport::SharedMemory || transport == Transport::Ethernet || transport == Transport::Auto) return;
  if (transport != Transport::CudaIpc) {
    throwInvalid("the transport {} is not available; use CudaIpc, SharedMemory, Ethernet or Auto", printed(transport));
  }
  try {
    requireGpu();
  } catch (const Error& error) {
    throwInvalid("the transport CudaIpc is not available, because {}; use SharedMemory or Auto", error.what());
  }
}

Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  const Transport ours = local.transport();
  const Transport theirs = remote.transport();
  if (ours != Transport::Auto && theirs != Transport::Auto && ours != theirs) {
    throwInvalid("this endpoint uses {}, but that of {} uses {}", printed(ours), peerName, printed(theirs));
  }
  const bool sameHost = local.hostHash() == remote.hostHash();
  Transport chosen = ours != Transport::Auto ? ours : theirs;
  if (chosen == Transport::Auto && !sameHost) chosen = Transport::Ethernet;
  if (chosen == Transport::Auto) {
    // A process without a GPU can use CudaIpc too, since its peer then moves the GPU's data.
    return isGpu(local.device()) || isGpu(remote.device()) ? Transport::CudaIpc : Transport::SharedMemory;
  }
  if (chosen != Transport::CudaIpc) requireTransport(chosen);

  if (!sameHost && chosen != Transport::Ethernet) {
    throwInvalid("{} is on another host, and {} works only within one; use Ethernet or Auto", peerName,
                 printed(chosen));
  }
  if (!sameHost && (inside(local).address.tcp.empty() || inside(remote).address.tcp.empty())) {
    throwInvalid("{} is on another host, and one of the two has no network interface that is up", peerName);
  }
  return chosen;
}

std::unique_ptr<Carrier> makeCarrier(Transport transport, Device device, Peer& peer) {
  if (transport != Transport::Ethernet) return std::make_unique<LocalCarrier>(peer, transport, device);
  if (isGpu(device)) StagingSlot::preparePool(device);
  // An Auto endpoint that expects no other host has opened no port.
  const Address& address = peer.tcpAddress().empty() ? peer.serviceAddress() : peer.tcpAddress();
  return std::make_unique<StreamCarrier>(peer, address, StreamCarrier::tcpStreams());
}

}  // namespace weft::detail
