#include "transport/tcp/handshake.hpp"

namespace weft::detail {

LaneHandshake::LaneHandshake(Peer& peer, uint32_t lane, bool dials, ByteView message)
    : peer_(peer), lane_(lane), outgoing_(Writer().putBytes(message).take()), incoming_(sizeof(uint32_t)) {
  if (!dials) return;
  dial_.emplace(peer, peer.serviceAddress(), ServiceFrame::Socket, lane,
                [this](File socket, const std::string& failure) {
                  const std::scoped_lock lock(mutex_);
                  dialled_.emplace(std::move(socket), failure);
                });
}

Flow LaneHandshake::advance() {
  if (const Flow flow = open(); flow != Flow::Moved) return flow;
  while (!outgoing_.empty()) {
    const Wire::Carried carried = wire_->send(std::array{iovec{outgoing_.data(), outgoing_.size()}});
    if (carried.flow != Flow::Moved) return carried.flow;
    outgoing_.erase(outgoing_.begin(), outgoing_.begin() + carried.bytes);
  }
  return receive();
}

Flow LaneHandshake::open() {
  if (wire_) return Flow::Moved;
  if (!dial_) {
    wire_ = wireOver(peer_.server().takeSocket({peer_.endpoints().remote, peer_.endpoints().own}, lane_));
    return wire_ ? Flow::Moved : Flow::Waiting;
  }
  const std::scoped_lock lock(mutex_);
  if (!dialled_) return Flow::Waiting;
  wire_ = wireOver(std::move(dialled_->first));
  return wire_ ? Flow::Moved : Flow::Closed;
}

Flow LaneHandshake::receive() {
  constexpr uint32_t kMaxBytes = 8 << 10;
  while (received_ < incoming_.size()) {
    const Wire::Carried carried = wire_->receiveAt(incoming_.data() + received_, incoming_.size() - received_);
    if (carried.flow != Flow::Moved) return carried.flow;
    received_ += carried.bytes;
    if (received_ != sizeof(uint32_t)) continue;
    Reader reader(incoming_, "greeting");
    const auto bytes = reader.get<uint32_t>();
    reader.require(bytes <= kMaxBytes);
    incoming_.resize(received_ + bytes);
  }
  return Flow::Moved;
}

std::string LaneHandshake::failure() {
  const std::scoped_lock lock(mutex_);
  return dialled_ ? dialled_->second : "hung up";
}

}  // namespace weft::detail
