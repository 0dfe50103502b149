#include "channel/pipe/remote_pipes.hpp"

#include <bit>
#include <cstring>
#include <weft/buffer.hpp>

#include "platform/cells.hpp"

namespace weft::detail {

RemotePipes::RemotePipes(ConnectionState& connection, bool dials, PipeKind kind, PipeShape shape, StripeThreads threads)
    : connection_(connection),
      dials_(dials),
      threads_(threads),
      firstHandshake_(static_cast<uint32_t>(kind) * kMaxStripes),
      words_(std::static_pointer_cast<Words>(allocateHostBlock(connection.local.device(), sizeof(Words)))),
      positions_(std::static_pointer_cast<uint64_t>(allocatePrivateCell(connection.local.device()))) {
  own_.shape = shape;
  PipeHead* inboundHeads = allocateSlots();
  const auto pipeAt = [&](uint32_t side) {
    return Pipe{side == 0 ? words_->heads[0] : inboundHeads,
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

/// This and the next return the inbound heads.
PipeHead* RemotePipes::allocateSlots() {
  const Device device = connection_.local.device();
  if (!hasRdma_) {
    slots_ = allocateHostBlock(device, 2 * own_.shape.bytes());
    return words_->heads[1];
  }
  own_.words = connection_.context->registerMemory(words_.get(), sizeof(Words), Transport::Auto);
  const uint64_t bytes = 2 * own_.shape.bytes() + sizeof words_->heads[1];
  Carrier& carrier = connection_.carrier();
  if (isGpu(device) && carrier.suitsGpuDirect()) {
    const auto buffer = std::make_shared<Buffer>(device, bytes);
    PipeHead* heads = exposeSlots({buffer, buffer->data()});
    if (carrier.reachesDirectly(inside(own_.slots)) && carrier.reachesDirectly(inside(own_.heads))) return heads;
    own_.slots = own_.heads = {};
  }
  return exposeSlots(allocateHostBlock(device, bytes));
}

/// A NIC's atomic stays behind earlier writes to the same memory, so heads beside the slots need no read and no fence.
/// But where a thread of this host carries out the signals, it must be able to store to them.
PipeHead* RemotePipes::exposeSlots(std::shared_ptr<void> block) {
  slots_ = std::move(block);
  const uint64_t slotBytes = 2 * own_.shape.bytes();
  auto* beside = reinterpret_cast<PipeHead*>(static_cast<char*>(slots_.get()) + slotBytes);
  PipeHead* heads = connection_.carrier().signalsWithAtomics() ? beside : words_->heads[1];
  own_.slots = connection_.context->registerMemory(slots_.get(), slotBytes, Transport::Auto);
  own_.heads = connection_.context->registerMemory(heads, sizeof words_->heads[1], Transport::Auto);
  return heads;
}

RdmaProgress::End RemotePipes::readEnd(ByteView answer) const {
  Reader reader(answer, "greeting");
  const auto next = [&] { return readMemory(reader.getBytes(), DeviceType::CPU); };
  RdmaProgress::End theirs{next(), next(), next(), own_.shape};
  theirs.shape.slots = reader.get<uint8_t>();
  reader.require(std::has_single_bit(theirs.shape.slots) && theirs.shape.slots * theirs.shape.stripes <= kMaxSlots &&
                 theirs.words.size() == own_.words.size() && theirs.heads.size() == own_.heads.size() &&
                 theirs.slots.size() == 2 * theirs.shape.bytes());
  return theirs;
}

std::shared_ptr<const void> RemotePipes::exposed() const {
  struct Exposed {
    std::shared_ptr<void> words;
    std::shared_ptr<void> slots;
    RdmaProgress::End memories;
  };
  return std::make_shared<Exposed>(Exposed{words_, slots_, own_});
}

bool RemotePipes::advance(uint32_t thread) {
  bool moved = false;
  for (uint32_t index = 0; index < outbound_.shape.stripes; ++index) {
    if (thread == threads_.of(index)) moved = advanceStripe(index) || moved;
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
  // Only a socket sends from the caller's buffer.
  const uint64_t first = hasRdma_ ? filled : std::max(loadRelaxed(&outbound_.tails->freed), detached_);
  for (uint64_t position = first; position < filled; ++position) {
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
    if (hasRdma_) {
      message.putBytes(own_.words.serialize()).putBytes(own_.slots.serialize()).putBytes(own_.heads.serialize());
      message.put(own_.shape.slots);
    }
    stripe.handshake = connection_.carrier().startHandshake(firstHandshake_ + index, dials_, message.take());
  }
  const Flow flow = stripe.handshake->advance();
  if (flow == Flow::Closed) noteClosed(stripe, stripe.handshake->failure());
  if (flow != Flow::Moved) return false;

  if (hasRdma_) {
    const RdmaProgress::Stripe view{index, outbound_, inbound_, words_->granted[index]};
    stripe.progress = std::make_unique<RdmaProgress>(view, connection_, own_, readEnd(stripe.handshake->answer()));
  } else {
    const auto sideOf = [&](const Pipe& pipe) {
      return PipeStripe::Side{pipe.heads[index], pipe.tails[index], pipe.slots};
    };
    stripe.progress = stripe.handshake->carry({index, outbound_.shape, sideOf(outbound_), sideOf(inbound_)});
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
