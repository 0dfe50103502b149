// A pipe's own sockets: the handshake that opens one, and the framing of slots on it.

#include "transport/tcp/stream_carrier.hpp"

namespace weft::detail {

namespace {

constexpr size_t kLabelBytes = sizeof(PipeHead::Label);

/// Each slot goes as its label and its bytes. The socket holds a sender back, so nothing is acknowledged.
class SocketProgress final : public StripeProgress {
 public:
  SocketProgress(const PipeStripe& stripe, std::unique_ptr<Wire> wire) : stripe_(stripe), wire_(std::move(wire)) {}

  Flow advance() override;

 private:
  struct Progress {
    uint64_t slots = 0;
    uint64_t bytes = 0;  ///< Of the next, with its label.
  };

  Flow send();
  Flow receive();

  const PipeStripe stripe_;
  const std::unique_ptr<Wire> wire_;
  Progress sent_;
  Progress received_;
};

Flow SocketProgress::advance() {
  const Flow sending = send();
  const Flow receiving = receive();
  return sending == Flow::Moved || receiving == Flow::Moved ? Flow::Moved : std::max(sending, receiving);
}

Flow SocketProgress::send() {
  const PipeStripe::Side& side = stripe_.outbound;
  const uint64_t filled = loadAcquire(&side.head.filled);
  if (filled == sent_.slots) return Flow::Asleep;

  std::array<iovec, 2 * PipeHead::kLabels> parts{};
  size_t count = 0;
  uint64_t skipped = sent_.bytes;
  for (uint64_t position = sent_.slots; position < filled; ++position) {
    PipeHead::Label& label = stripe_.labelOf(side, position);
    const char* exposed = side.head.exposed[stripe_.shape.slotAt(position)];
    char* bytes = exposed != nullptr ? const_cast<char*>(exposed) : stripe_.slotOf(side, position);
    for (const iovec& part : {iovec{&label, kLabelBytes}, {bytes, label.bytes}}) {
      const uint64_t cut = std::min(skipped, part.iov_len);
      skipped -= cut;
      if (cut < part.iov_len) parts[count++] = {static_cast<char*>(part.iov_base) + cut, part.iov_len - cut};
    }
  }
  const Wire::Carried carried = wire_->send({parts.data(), count});
  for (sent_.bytes += carried.bytes; sent_.slots < filled; ++sent_.slots) {
    const uint64_t whole = kLabelBytes + stripe_.labelOf(side, sent_.slots).bytes;
    if (sent_.bytes < whole) break;
    sent_.bytes -= whole;
  }
  storeRelease(&side.tail.freed, sent_.slots);
  return carried.flow;
}

Flow SocketProgress::receive() {
  const PipeStripe::Side& side = stripe_.inbound;
  const uint64_t end = std::min(loadRelaxed(&side.tail.wanted), loadAcquire(&side.tail.freed) + stripe_.shape.slots);
  if (received_.slots >= end) return Flow::Asleep;

  PipeHead::Label& label = stripe_.labelOf(side, received_.slots);
  const auto fill = [&](char* start, uint64_t begin, uint64_t bytes) {
    if (received_.bytes >= begin + bytes) return Flow::Moved;
    const Wire::Carried carried = wire_->receiveAt(start + (received_.bytes - begin), begin + bytes - received_.bytes);
    received_.bytes += carried.bytes;
    return carried.flow;
  };
  Flow flow = fill(reinterpret_cast<char*>(&label), 0, kLabelBytes);
  if (received_.bytes < kLabelBytes) return flow;
  if (label.bytes > stripe_.shape.slotBytes)
    throwInvalid("it sent {} bytes for a slot of {}", label.bytes, stripe_.shape.slotBytes);
  flow = fill(stripe_.slotOf(side, received_.slots), kLabelBytes, label.bytes);
  if (received_.bytes < kLabelBytes + label.bytes) return flow;
  received_ = {received_.slots + 1};
  storeRelease(&side.head.filled, received_.slots);
  return Flow::Moved;
}

class SocketHandshake final : public PipeHandshake {
 public:
  SocketHandshake(Peer& peer, uint32_t number, bool dials, ByteView message);

  Flow advance() override;
  std::string failure() override;
  ByteView answer() const override { return ByteView(incoming_).subspan(sizeof(uint32_t)); }
  std::unique_ptr<StripeProgress> carry(const PipeStripe& stripe) override {
    return std::make_unique<SocketProgress>(stripe, std::move(wire_));
  }

 private:
  Flow open();
  Flow receive();

  Peer& peer_;
  const uint32_t number_;
  std::unique_ptr<Wire> wire_;
  Bytes outgoing_;
  Bytes incoming_;
  size_t received_ = 0;

  std::mutex mutex_;
  std::optional<std::pair<File, std::string>> dialled_;
  std::optional<Dial> dial_;
};

SocketHandshake::SocketHandshake(Peer& peer, uint32_t number, bool dials, ByteView message)
    : peer_(peer), number_(number), outgoing_(Writer().putBytes(message).take()), incoming_(sizeof(uint32_t)) {
  if (!dials) return;
  dial_.emplace(peer, peer.serviceAddress(), ServiceFrame::Socket, number,
                [this](File socket, const std::string& failure) {
                  const std::scoped_lock lock(mutex_);
                  dialled_.emplace(std::move(socket), failure);
                });
}

Flow SocketHandshake::advance() {
  if (const Flow flow = open(); flow != Flow::Moved) return flow;
  while (!outgoing_.empty()) {
    const Wire::Carried carried = wire_->send(std::array{iovec{outgoing_.data(), outgoing_.size()}});
    if (carried.flow != Flow::Moved) return carried.flow;
    outgoing_.erase(outgoing_.begin(), outgoing_.begin() + carried.bytes);
  }
  return receive();
}

Flow SocketHandshake::open() {
  if (wire_) return Flow::Moved;
  if (!dial_) {
    wire_ = wireOver(peer_.server().takeSocket({peer_.endpoints().remote, peer_.endpoints().own}, number_));
    return wire_ ? Flow::Moved : Flow::Waiting;
  }
  const std::scoped_lock lock(mutex_);
  if (!dialled_) return Flow::Waiting;
  wire_ = wireOver(std::move(dialled_->first));
  return wire_ ? Flow::Moved : Flow::Closed;
}

Flow SocketHandshake::receive() {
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

std::string SocketHandshake::failure() {
  const std::scoped_lock lock(mutex_);
  return dialled_ ? dialled_->second : "hung up";
}

}  // namespace

std::unique_ptr<PipeHandshake> startSocketHandshake(Peer& peer, uint32_t number, bool dials, ByteView message) {
  return std::make_unique<SocketHandshake>(peer, number, dials, message);
}

}  // namespace weft::detail
