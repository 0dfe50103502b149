#include "transport/tcp/socket_progress.hpp"

namespace weft::detail {

namespace {

constexpr size_t kLabelBytes = sizeof(PipeHead::Label);

}  // namespace

LaneProgress::Outcome SocketProgress::advance() {
  const Flow sending = send();
  const Flow receiving = receive();
  if (sending == Flow::Moved || receiving == Flow::Moved) return Outcome::Moved;
  return sending == Flow::Closed || receiving == Flow::Closed ? Outcome::Closed : Outcome::Idle;
}

Flow SocketProgress::send() {
  const PipeLane::Side& side = lane_.outbound;
  const uint64_t filled = loadAcquire(&side.head.filled);
  if (filled == sent_.slots) return Flow::Asleep;

  std::array<iovec, 2 * PipeHead::kLabels> parts{};
  size_t count = 0;
  uint64_t skipped = sent_.bytes;
  for (uint64_t position = sent_.slots; position < filled; ++position) {
    PipeHead::Label& label = lane_.labelOf(side, position);
    const char* exposed = side.head.exposed[lane_.shape.slotAt(position)];
    char* bytes = exposed != nullptr ? const_cast<char*>(exposed) : lane_.slotOf(side, position);
    for (const iovec& part : {iovec{&label, kLabelBytes}, {bytes, label.bytes}}) {
      const uint64_t cut = std::min(skipped, part.iov_len);
      skipped -= cut;
      if (cut < part.iov_len) parts[count++] = {static_cast<char*>(part.iov_base) + cut, part.iov_len - cut};
    }
  }
  const Wire::Carried carried = wire_->send({parts.data(), count});
  for (sent_.bytes += carried.bytes; sent_.slots < filled; ++sent_.slots) {
    const uint64_t whole = kLabelBytes + lane_.labelOf(side, sent_.slots).bytes;
    if (sent_.bytes < whole) break;
    sent_.bytes -= whole;
  }
  storeRelease(&side.tail.freed, sent_.slots);
  return carried.flow;
}

Flow SocketProgress::receive() {
  const PipeLane::Side& side = lane_.inbound;
  const uint64_t end = std::min(loadRelaxed(&side.tail.wanted), loadAcquire(&side.tail.freed) + lane_.shape.slots);
  if (received_.slots >= end) return Flow::Asleep;

  PipeHead::Label& label = lane_.labelOf(side, received_.slots);
  const auto fill = [&](char* start, uint64_t begin, uint64_t bytes) {
    if (received_.bytes >= begin + bytes) return Flow::Moved;
    const Wire::Carried carried = wire_->receiveAt(start + (received_.bytes - begin), begin + bytes - received_.bytes);
    received_.bytes += carried.bytes;
    return carried.flow;
  };
  Flow flow = fill(reinterpret_cast<char*>(&label), 0, kLabelBytes);
  if (received_.bytes < kLabelBytes) return flow;
  if (label.bytes > lane_.shape.slotBytes)
    throwInvalid("it sent {} bytes for a slot of {}", label.bytes, lane_.shape.slotBytes);
  flow = fill(lane_.slotOf(side, received_.slots), kLabelBytes, label.bytes);
  if (received_.bytes < kLabelBytes + label.bytes) return flow;
  received_ = {received_.slots + 1};
  storeRelease(&side.head.filled, received_.slots);
  return Flow::Moved;
}

}  // namespace weft::detail
