#include "channel/pipe/remote_link.hpp"

namespace weft::detail {

namespace {

constexpr uint32_t kCheckHandshake = kPipeKinds * RemotePipes::kMaxStripes;
static_assert(kCheckHandshake < EndpointServer::kMaxSockets);

uint64_t slotsSent(const RemotePipes* pipes) {
  return pipes != nullptr ? loadAcquire(&pipes->pipe(true).heads->filled) : 0;
}

/// The slots that the device has sent, and those that it has received or waits for. Two ranks have the same number once
/// both have finished a collective.
uint64_t slotsBegun(const RemotePipes* pipes) {
  return pipes != nullptr ? slotsSent(pipes) + loadRelaxed(&pipes->pipe(false).tails->wanted) : 0;
}

}  // namespace

void MismatchCheck::advance(ConnectionState& connection, const RemotePipes* collectives, const RemotePipes* messages) {
  constexpr std::chrono::milliseconds kLongWait{500};
  std::optional<Wait> wait = findWait(collectives);
  if (!wait) wait = findWait(messages);
  if (wait != wait_) {
    wait_ = wait;
    since_ = Clock::now();
    handshake_.reset();
  }
  if (!wait_ || Clock::now() - since_ < kLongWait) return;

  const bool asks = wait_->pipes == messages;
  if (!handshake_) {
    Writer answer;
    if (!asks) answer.put(wait_->call()).put(slotsBegun(collectives)).put(slotsSent(messages));
    handshake_ = connection.carrier().startHandshake(kCheckHandshake, asks, answer.take());
  }
  const Flow flow = handshake_->advance();
  if (flow != Flow::Moved && flow != Flow::Closed) return;
  if (flow == Flow::Moved && asks) compare(connection.peer, collectives, handshake_->answer());
  since_ = Clock::now();
  handshake_.reset();
}

std::optional<MismatchCheck::Wait> MismatchCheck::findWait(const RemotePipes* pipes) {
  if (pipes == nullptr) return std::nullopt;
  for (const bool sends : {false, true}) {
    const Pipe& pipe = pipes->pipe(sends);
    const uint64_t freed = loadRelaxed(&pipe.tails->freed);
    const uint64_t position = sends ? loadRelaxed(&pipe.heads->filled) : freed;
    // `stalledAt` stays set after a wait for a pipe to drain, which ends without moving the position.
    const bool isBlocked = !sends || freed < position;
    if (isBlocked && loadRelaxed(&pipe.tails->stalledAt) == position + 1) return Wait{pipes, sends, position};
  }
  return std::nullopt;
}

void MismatchCheck::compare(Peer& peer, const RemotePipes* collectives, ByteView answer) const {
  Reader reader(answer, "answer");
  const auto theirCall = reader.get<uint64_t>();
  const bool isAhead = reader.get<uint64_t>() > slotsBegun(collectives);
  const bool isOnItsWay = !wait_->sends && reader.get<uint64_t>() > wait_->position;
  if (!isAhead || isOnItsWay || findWait(wait_->pipes) != wait_) return;
  peer.domain().fail(
      FaultRecord{0, peer.watch().peer, FaultCause::DifferentCalls, Awaited::Transfer, wait_->call(), theirCall});
}

RemotePipes& RemoteLink::open(PipeKind kind, PipeShape shape) {
  const auto index = static_cast<size_t>(kind);
  pipes_[index] = std::make_unique<RemotePipes>(*connection_, dials_, kind, shape, threads_);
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
    if (thread == threads_.of(0) && !moved) mismatchCheck_.advance(*connection_, collectives, messages);
  } catch (const std::exception& error) {
    domain.raise({ErrorCode::RemoteError, text("a transfer between {} and {} failed: {}", domain.options().ownName,
                                               connection_->peer.name(), messageOf(error))});
  }
  return moved;
}

}  // namespace weft::detail
