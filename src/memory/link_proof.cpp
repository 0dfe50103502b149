#include "core/link_proof.hpp"

#include "base/log.hpp"
#include "platform/peer_link.hpp"

namespace weft::detail {

namespace {

/// It has a connection and a fault domain of its own, so that a peer that is busy or gone fails only the proof.
bool arrivesAt(const std::shared_ptr<Context>& context, Device device, const Endpoint& remote) {
  constexpr uint64_t kValue = 0x5a5a'0123'4567'a5a5;
  const FaultDomain::Options options{"the proof of a link", std::chrono::seconds(2), {}};
  const ConnectionRole role{std::make_shared<FaultDomain>(options), "its peer"};
  const RegisteredMemory cell = readMemory(inside(remote).proofDescriptor, device);
  inside(cell).addressFor(device, "the peer's memory");
  const Connection connection(std::make_shared<ConnectionState>(
      context, makeEndpoint({Transport::CudaIpc, device}, Reach::ThisHost), remote, role));
  // Several GPUs may share the endpoint.
  const uint64_t offset = hashOf(toHex(uuidOfGpu(device.id))) % (kCellBytes / sizeof kValue) * sizeof kValue;
  uint64_t staged = 0;
  connection.updateAndSync(cell, offset, &staged, kValue);
  return connection.fetchAdd(cell, offset, 0).get() == kValue;  // The owner's GPU carries out an atomic.
}

}  // namespace

Connection connectWithProof(const std::shared_ptr<Context>& context, const Endpoint& local, const Endpoint& remote,
                            const ConnectionRole& role) {
  Connection connection(std::make_shared<ConnectionState>(context, local, remote, role));
  const Device device = local.device();
  const GpuUuid& peer = inside(remote).gpu;
  if (connection.transport() != Transport::CudaIpc || !isGpu(device) || inside(remote).proofDescriptor.empty() ||
      uuidOfGpu(device.id) == peer || hasHadProof(device.id, peer)) {
    return connection;
  }
  try {
    const bool hasArrived = arrivesAt(context, device, remote);
    noteProof(device.id, peer, hasArrived);
    if (!hasArrived) {
      log(LogLevel::Warning, text("{} reaches {} through a socket, which is slow: {}", role.domain->options().ownName,
                                  role.peerName, kLinkLostData));
    }
  } catch (const BaseError& error) {
    log(LogLevel::Info, text("the link to the GPU of {} is not proved: {}", role.peerName, error.what()));
  }
  return connection;
}

}  // namespace weft::detail
