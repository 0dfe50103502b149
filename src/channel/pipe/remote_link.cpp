#include "channel/pipe/remote_link.hpp"

namespace weft::detail {

RemotePipes& RemoteLink::open(PipeKind kind, PipeShape shape) {
  const auto index = static_cast<size_t>(kind);
  pipes_[index] = std::make_unique<RemotePipes>(*connection_, dials_, kind, shape);
  opened_[index].store(pipes_[index].get(), std::memory_order_release);
  return *pipes_[index];
}

bool RemoteLink::advance(uint32_t thread) noexcept {
  FaultDomain& domain = connection_->peer.domain();
  RemotePipes* collectives = pipes(PipeKind::Collective);
  RemotePipes* messages = pipes(PipeKind::Message);
  bool moved = false;
  try {
    for (RemotePipes* each : {collectives, messages}) moved = (each != nullptr && each->advance(thread)) || moved;
    if (thread == 0 && !moved) mismatchCheck_.advance(*connection_, collectives, messages);
  } catch (const std::exception& error) {
    domain.raise({ErrorCode::RemoteError, text("a transfer between {} and {} failed: {}", domain.options().ownName,
                                               connection_->peer.name(), error.what())});
  }
  return moved;
}

}  // namespace weft::detail
