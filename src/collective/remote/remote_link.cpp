#include "collective/remote/remote_link.hpp"

#include <weft/buffer.hpp>

#include "collective/remote/socket_courier.hpp"
#include "core/transport_choice.hpp"
#include "platform/cells.hpp"

namespace weft::detail {

bool RemoteLink::takesNic(const Endpoint& local, const Endpoint& remote, const std::string& peerName) {
  return AllIBTransports.has(chooseTransport(local, remote, peerName));
}

RemoteLink::RemoteLink(const Options& options)
    : dials_(options.dials),
      words_(std::static_pointer_cast<Words>(allocateHostBlock(options.local.device(), sizeof(Words)))),
      positions_(std::static_pointer_cast<uint64_t>(allocatePrivateCell(options.local.device()))) {
  const Endpoint& local = options.local;
  if (takesNic(local, options.remote, options.role.peerName)) {
    connection_ = std::make_shared<ConnectionState>(options.context, local, options.remote, options.role);
    peer_ = &connection_->peer;
  } else {
    peer_ = &ownPeer_.emplace(options.role.domain, local.device(), options.role.peerName, options.role.remoteRank,
                              *inside(local).service, inside(local).address.id, inside(options.remote).address,
                              local.hostHash() == options.remote.hostHash());
  }

  const PipeShape shape = connection_ ? options.rdmaShape : options.socketShape;
  allocateSlots(options, 2 * shape.bytes());
  const auto pipeAt = [&](uint32_t side) {
    return Pipe{words_->heads[side],
                words_->tails[side],
                positions_.get() + side * kMaxLanes,
                static_cast<char*>(slots_.get()) + side * shape.bytes(),
                peer_->watch().peer,
                shape,
                connection_ ? Pipe::kOverRdma : Pipe::kOverSocket};
  };
  outbound_ = pipeAt(0);
  inbound_ = pipeAt(1);
}

void RemoteLink::allocateSlots(const Options& options, uint64_t bytes) {
  const Device device = options.local.device();
  const auto expose = [&](void* start, size_t size) {
    return options.context->registerMemory(start, size, Transport::Auto);
  };
  if (connection_) memories_.words = expose(words_.get(), sizeof(Words));
  if (connection_ && isGpu(device)) {
    const auto buffer = std::make_shared<Buffer>(device, bytes);
    memories_.slots = expose(buffer->data(), bytes);
    slots_ = {buffer, buffer->data()};
    if (connection_->isInReachOfNic(inside(memories_.slots))) return;
    memories_.slots = {};
  }
  slots_ = allocateHostBlock(device, bytes);
  if (connection_) memories_.slots = expose(slots_.get(), bytes);
}

std::shared_ptr<const void> RemoteLink::exposed() const {
  struct Exposed {
    std::shared_ptr<void> words;
    std::shared_ptr<void> slots;
    RdmaCourier::Memories memories;
  };
  return std::make_shared<Exposed>(Exposed{words_, slots_, memories_});
}

bool RemoteLink::advance(uint32_t thread) noexcept {
  FaultDomain& domain = peer_->domain();
  bool moved = false;
  try {
    for (uint32_t index = 0; index < outbound_.shape.lanes; ++index) {
      if (thread == (connection_ ? 0 : index)) moved = advanceLane(index) || moved;
    }
  } catch (const std::exception& error) {
    domain.raise({ErrorCode::RemoteError, text("a transfer between {} and {} failed: {}", domain.options().ownName,
                                               peer_->name(), error.what())});
  }
  return moved;
}

bool RemoteLink::advanceLane(uint32_t index) {
  Lane& lane = lanes_[index];
  if (!lane.courier) return connect(index);
  const Courier::Outcome outcome = lane.courier->advance();
  if (outcome == Courier::Outcome::Closed) noteClosed(lane, "hung up");
  return outcome == Courier::Outcome::Moved;
}

bool RemoteLink::connect(uint32_t index) {
  Lane& lane = lanes_[index];
  if (!lane.greeting) {
    if (loadRelaxed(&outbound_.heads[index].filled) == 0 && loadRelaxed(&inbound_.tails[index].wanted) == 0)
      return false;
    Writer message;
    if (connection_) message.putBytes(memories_.words.serialize()).putBytes(memories_.slots.serialize());
    lane.greeting.emplace(*peer_, index, dials_, message.take());
  }
  const Flow flow = lane.greeting->advance();
  if (flow == Flow::Closed) noteClosed(lane, lane.greeting->failure());
  if (flow != Flow::Moved) return false;

  const auto sideOf = [&](const Pipe& pipe) {
    return PipeLane::Side{pipe.heads[index], pipe.tails[index], pipe.slots};
  };
  const PipeLane view{index, outbound_.shape, sideOf(outbound_), sideOf(inbound_)};
  if (connection_) {
    Reader answer(lane.greeting->answer(), "greeting");
    const auto next = [&](const RegisteredMemory& like) {
      RegisteredMemory memory = readMemory(answer.getBytes(), DeviceType::CPU);
      answer.require(memory.size() == like.size());
      return memory;
    };
    const RdmaCourier::Memories theirs{next(memories_.words), next(memories_.slots)};
    lane.courier = std::make_unique<RdmaCourier>(view, words_->granted[index], *connection_, memories_, theirs);
  } else {
    lane.courier = std::make_unique<SocketCourier>(view, lane.greeting->takeWire());
  }
  lane.greeting.reset();
  return true;
}

/// News of the peer says more, so that gets a moment to come. If it has left, the device's wait finds out.
void RemoteLink::noteClosed(Lane& lane, const std::string& how) {
  if (!lane.closedAt) lane.closedAt = Clock::now();
  if (Clock::now() - *lane.closedAt < 10 * kTimeForNews || !lane.rollCall.isOver(*peer_)) return;
  if (peer_->howGone() != nullptr) return;
  throwError(ErrorCode::RemoteError, "{} {}", peer_->name(), how);
}

}  // namespace weft::detail
