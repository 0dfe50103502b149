#include "transport/tcp/frame_reader.hpp"

#include "transport/tcp/staging.hpp"

namespace weft::detail {

Flow FrameReader::await(Wire& wire, size_t bytes) {
  while (end_ - begin_ < bytes) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const auto [flow, received] = wire.receiveAt(buffer_.data() + end_, buffer_.size() - end_);
    if (flow != Flow::Moved) return flow;
    end_ += received;
  }
  return Flow::Moved;
}

ByteView FrameReader::takeBuffered(size_t limit) {
  const ByteView taken = buffered().first(std::min(limit, buffered().size()));
  skip(taken.size());
  return taken;
}

Flow FrameReader::receive(Wire& wire, Body& body, Ticket& ticket) {
  if (body.gpu()) return receiveStaged(wire, body, ticket);
  const bool mayBeWord = body.bytesLeft() <= sizeof(uint64_t);  // That must land in one piece.
  if (mayBeWord || !buffered().empty() || !wire.checksMemory()) {
    const Flow flow = await(wire, mayBeWord ? body.bytesLeft() : 1);
    if (flow == Flow::Moved) body.fill(takeBuffered(body.bytesLeft()));
    return flow;
  }
  const auto held = body.hold();
  const auto [flow, received] = wire.receive(body.rest());
  body.advance(received);
  return flow;
}

// The slot is given up before this returns, so a peer that stalls in mid-frame holds none.
Flow FrameReader::receiveStaged(Wire& wire, Body& body, Ticket& ticket) {
  std::optional<StagingSlot> slot = StagingSlot::take(StagingSlot::Use::Receive, body.gpu());
  if (!slot) return Flow::Waiting;
  const ByteView first = takeBuffered(body.bytesLeft());
  std::ranges::copy(first, slot->data());
  size_t staged = first.size();
  while (staged < body.bytesLeft()) {
    const auto [flow, received] = wire.receiveAt(slot->data() + staged, body.bytesLeft() - staged);
    if (flow != Flow::Moved && staged == 0) return flow;
    if (flow != Flow::Moved) break;
    staged += received;
  }
  const auto held = body.hold();
  ticket = slot->copy(body.copiesFrom(slot->data(), staged));
  body.advance(staged);
  return Flow::Moved;
}

}  // namespace weft::detail
