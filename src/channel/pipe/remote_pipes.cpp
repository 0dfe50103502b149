#include "channel/pipe/remote_pipes.hpp"

#include <cstring>
#include <weft/buffer.hpp>

#include "platform/cells.hpp"

namespace weft::detail {

RemotePipes::RemotePipes(ConnectionState& connection, bool dials, PipeKind kind, PipeShape shape)
    : connection_(connection),
      dials_(dials),
      firstHandshake_(static_cast<uint32_t>(kind) * kMaxStripes),
      words_(std::static_pointer_cast<Words>(allocateHostBlock(connection.local.device(), sizeof(Words)))),
      positions_(std::static_pointer_cast<uint64_t>(allocatePrivateCell(connection.local.device()))) {
  allocateSlots(2 * shape.bytes());
  const auto pipeAt = [&](uint32_t side) {
    return Pipe{words_->heads[side],
                words_->tails[side],
                positions_.get() + side * kMaxStripes,
                static_cast<char*>(slots_.get()) + side * shape.bytes(),
                connection_.peer.watch().peer,
                shape,
                hasRdma_ ? Pipe::kOverRdma : Pipe::kOverSocket};
  };
  outbound_ = pipeAt(0);
  inbound_ = pipeAt(1);
}

void RemotePipes::allocateSlots(uint64_t bytes) {
  const Device device = connection_.local.device();
  const auto expose = [&](void* start, size_t size) {
    return connection_.context->registerMemory(start, size, Transport::Auto);
  };
  if (hasRdma_) memories_.words = expose(words_.get(), sizeof(Words));
  if (hasRdma_ && isGpu(device)) {
    const auto buffer = std::make_shared<Buffer>(device, bytes);
    memories_.slots = expose(buffer->data(), bytes);
    slots_ = {buffer, buffer->data()};
    if (connection_.carrier().isInReachOfNic(inside(memories_.slots))) return;
    memories_.slots = {};
  }
  slots_ = allocateHostBlock(device, bytes);
  if (hasRdma_) memories_.slots = expose(slots_.get(), bytes);
}

std::shared_ptr<const void> RemotePipes::exposed() const {
  struct Exposed {
    std::shared_ptr<void> words;
    std::shared_ptr<void> slots;
    RdmaProgress::Memories memories;
  };
  return std::make_shared<Exposed>(Exposed{words_, slots_, memories_});
}

bool RemotePipes::advance(uint32_t thread) {
  bool moved = false;
  for (uint32_t index = 0; index < outbound_.shape.stripes; ++index) {
    if (thread == (hasRdma_ ? 0 : index)) moved = advanceStripe(index) || moved;
  }
  return moved;
}

bool RemotePipes::hasBacklog() const {
  for (uint32_t stripe = 0; stripe < outbound_.shape.stripes; ++stripe) {
    if (loadAcquire(&outbound_.tails[stripe].freed) < loadAcquire(&outbound_.heads[stripe].filled)) {
      return connection_.peer.howGone() == nullptr;
    }
  }
  return false;
}

void RemotePipes::reportBacklog(Duration waited) const {
  const Stall stall{connection_.peer.watch(), Awaited::Signal, 0, 0};
  const uint64_t query = queryIn(loadRelaxed(&stall.watch.peer->hostFlags));
  if (query != 0) reportWait(stall, waited.count(), query);
}

void RemotePipes::detachBacklog() {
  PipeHead& head = *outbound_.heads;
  const uint64_t filled = loadRelaxed(&head.filled);
  for (uint64_t position = std::max(loadRelaxed(&outbound_.tails->freed), detached_); position < filled; ++position) {
    const uint32_t slot = outbound_.shape.slotAt(position);
    if (const char* exposed = std::exchange(head.exposed[slot], nullptr)) {
      std::memcpy(outbound_.slots + outbound_.shape.offsetOf(0, position), exposed, head.labels[slot].bytes);
    }
  }
  detached_ = filled;
}

bool RemotePipes::advanceStripe(uint32_t index) {
  Stripe& stripe = stripes_[index];
  if (!stripe.progress) return connect(index);
  const Flow flow = stripe.progress->advance();
  if (flow == Flow::Closed) noteClosed(stripe, "hung up");
  return flow == Flow::Moved;
}

bool RemotePipes::connect(uint32_t index) {
  Stripe& stripe = stripes_[index];
  if (!stripe.handshake) {
    if (loadRelaxed(&outbound_.heads[index].filled) == 0 && loadRelaxed(&inbound_.tails[index].wanted) == 0)
      return false;
    Writer message;
    if (hasRdma_) message.putBytes(memories_.words.serialize()).putBytes(memories_.slots.serialize());
    stripe.handshake = connection_.carrier().startHandshake(firstHandshake_ + index, dials_, message.take());
  }
  const Flow flow = stripe.handshake->advance();
  if (flow == Flow::Closed) noteClosed(stripe, stripe.handshake->failure());
  if (flow != Flow::Moved) return false;

  const auto sideOf = [&](const Pipe& pipe) {
    return PipeStripe::Side{pipe.heads[index], pipe.tails[index], pipe.slots};
  };
  const PipeStripe view{index, outbound_.shape, sideOf(outbound_), sideOf(inbound_)};
  if (hasRdma_) {
    Reader answer(stripe.handshake->answer(), "greeting");
    const auto next = [&](const RegisteredMemory& like) {
      RegisteredMemory memory = readMemory(answer.getBytes(), DeviceType::CPU);
      answer.require(memory.size() == like.size());
      return memory;
    };
    const RdmaProgress::Memories theirs{next(memories_.words), next(memories_.slots)};
    stripe.progress = std::make_unique<RdmaProgress>(view, words_->granted[index], connection_, memories_, theirs);
  } else {
    stripe.progress = stripe.handshake->carry(view);
  }
  stripe.handshake.reset();
  return true;
}

/// A report of the peer's fault or death says more, so it gets time to arrive. If the peer has left, the device's wait
/// finds out.
void RemotePipes::noteClosed(Stripe& stripe, const std::string& how) {
  if (!stripe.closedAt) stripe.closedAt = Clock::now();
  if (Clock::now() - *stripe.closedAt < 10 * kRootCauseDelay || !stripe.ping.isOver(connection_.peer)) return;
  if (connection_.peer.howGone() != nullptr) return;
  throwError(ErrorCode::RemoteError, "{} {}", connection_.peer.name(), how);
}

}  // namespace weft::detail
