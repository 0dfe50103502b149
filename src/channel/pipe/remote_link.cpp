#include "channel/pipe/remote_link.hpp"

#include "core/transport_choice.hpp"

namespace weft::detail {

bool RemoteLink::takesNic(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  return AllIBTransports.has(chooseTransport(local, remote, peerName));
}

RemoteLink::RemoteLink(const Options& options)
    : context_(options.context), device_(options.local.device()), dials_(options.dials) {
  const Endpoint& local = options.local;
  if (takesNic(local, options.remote, options.role.peerName)) {
    connection_ = std::make_shared<ConnectionState>(options.context, local, options.remote, options.role);
    peer_ = &connection_->peer;
  } else {
    peer_ = &ownPeer_.emplace(options.role.domain, local.device(), options.role.peerName, options.role.remoteRank,
                              *inside(local).server, inside(local).address.id, inside(options.remote).address,
                              local.hostHash() == options.remote.hostHash());
  }
}

RemotePipes& RemoteLink::open(PipeKind kind, PipeShape shape) {
  const auto index = static_cast<size_t>(kind);
  pipes_[index] = std::make_unique<RemotePipes>(
      RemotePipes::Options{*context_, device_, *peer_, connection_.get(), dials_, kind, shape});
  opened_[index].store(pipes_[index].get(), std::memory_order_release);
  return *pipes_[index];
}

bool RemoteLink::advance(uint32_t thread) noexcept {
  FaultDomain& domain = peer_->domain();
  RemotePipes* collectives = pipes(PipeKind::Collective);
  RemotePipes* messages = pipes(PipeKind::Message);
  bool moved = false;
  try {
    for (RemotePipes* each : {collectives, messages}) moved = (each != nullptr && each->advance(thread)) || moved;
    if (thread == 0 && !moved) mismatchCheck_.advance(*peer_, collectives, messages);
  } catch (const std::exception& error) {
    domain.raise({ErrorCode::RemoteError, text("a transfer between {} and {} failed: {}", domain.options().ownName,
                                               peer_->name(), error.what())});
  }
  return moved;
}

}  // namespace weft::detail
