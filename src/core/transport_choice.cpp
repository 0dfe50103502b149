#include "core/transport_choice.hpp"

#include "transport/cuda_ipc/cuda_ipc_carrier.hpp"
#include "transport/shared_memory/shared_memory_carrier.hpp"

namespace weft::detail {

void requireTransport(Transport transport) {
  if (transport == Transport::SharedMemory || transport == Transport::Auto) return;
  if (transport != Transport::CudaIpc) {
    throwInvalid("the transport {} is not available; use CudaIpc, SharedMemory or Auto", printed(transport));
  }
  try {
    requireGpu();
  } catch (const Error& error) {
    throwInvalid("the transport CudaIpc is not available, because {}; use SharedMemory or Auto", error.what());
  }
}

Transport chooseTransport(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  if (local.hostHash() != remote.hostHash()) {
    throwInvalid("{} is on another host, and the transports CudaIpc and SharedMemory work only within one", peerName);
  }
  const Transport ours = local.transport();
  const Transport theirs = remote.transport();
  if (ours != Transport::Auto && theirs != Transport::Auto && ours != theirs) {
    throwInvalid("this endpoint uses {}, but that of {} uses {}", printed(ours), peerName, printed(theirs));
  }
  Transport chosen = ours != Transport::Auto ? ours : theirs;
  if (chosen == Transport::Auto) {
    chosen = isGpu(local.device()) || isGpu(remote.device()) ? Transport::CudaIpc : Transport::SharedMemory;
  }
  requireTransport(chosen);
  return chosen;
}

std::unique_ptr<Carrier> makeCarrier(Transport transport, const EndpointConfig& config, Peer& peer) {
  if (transport == Transport::SharedMemory) return std::make_unique<SharedMemoryCarrier>(peer);
  const int gpu = isGpu(config.device) ? config.device.id : requireGpu().currentDevice();
  return std::make_unique<CudaIpcCarrier>(peer, gpu, config.maxWriteQueueSize);
}

}  // namespace weft::detail
