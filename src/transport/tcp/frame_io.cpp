#include "transport/tcp/frame_io.hpp"

#include <climits>
#include <weft/device/word.hpp>

#include "base/pages.hpp"

namespace weft::detail {

namespace {

char* startOf(const iovec& piece) { return static_cast<char*>(piece.iov_base); }

/// Calls `visit(start, bytes, bytesBefore)` for each part of the first `bytes` of `pieces`.
template <class Visit>
void forEachPart(std::span<const iovec> pieces, size_t bytes, Visit visit) {
  size_t done = 0;
  for (auto piece = pieces.begin(); done < bytes; ++piece) {
    const size_t part = std::min(piece->iov_len, bytes - done);
    visit(startOf(*piece), part, done);
    done += part;
  }
}

using namespace std::chrono_literals;

constexpr size_t kStagedAhead = 3;
/// Lets the other streams of the thread have their turn.
constexpr size_t kBytesPerCall = 1 << 20;
/// After that a stream that cannot send gives its slots to those that can.
constexpr Duration kStallLimitWithSlots = 2ms;

static_assert(kMaxFrameRanges < IOV_MAX);

}  // namespace

void Body::append(char* start, size_t bytes) {
  bytesLeft_ += bytes;
  if (!pieces_.empty() && startOf(pieces_.back()) + pieces_.back().iov_len == start) {
    pieces_.back().iov_len += bytes;
  } else {
    pieces_.push_back({start, bytes});
  }
}

std::shared_lock<std::shared_mutex> Body::hold() const {
  return region_ ? region_->hold() : std::shared_lock<std::shared_mutex>();
}

void Body::advance(size_t bytes) {
  bytesLeft_ -= bytes;
  while (bytes > 0) {
    iovec& piece = pieces_[first_];
    const size_t part = std::min(piece.iov_len, bytes);
    piece = {startOf(piece) + part, piece.iov_len - part};
    first_ += piece.iov_len == 0 ? 1 : 0;
    bytes -= part;
  }
}

void Body::fill(ByteView bytes) {
  const auto held = hold();
  std::span<char> writable;
  forEachPart(rest(), bytes.size(), [&](char* start, size_t size, size_t before) {
    if (region_ && !fits(addressOf(start) - addressOf(writable.data()), size, writable.size())) {
      region_->requireWritable(start, size);
      writable = pagesAround(start, size);
    }
    // A word may be a flag that a thread waits for, and memcpy may store it twice or in pieces.
    if (!tryStoreWord(start, bytes.data() + before, size)) std::memcpy(start, bytes.data() + before, size);
  });
  advance(bytes.size());
}

std::vector<Copy> Body::copiesTo(char* stage, size_t bytes) const {
  std::vector<Copy> copies;
  forEachPart(rest(), bytes,
              [&](char* start, size_t size, size_t before) { copies.push_back({stage + before, start, size}); });
  return copies;
}

std::vector<Copy> Body::copiesFrom(char* stage, size_t bytes) const {
  std::vector<Copy> copies;
  forEachPart(rest(), bytes,
              [&](char* start, size_t size, size_t before) { copies.push_back({start, stage + before, size}); });
  return copies;
}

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
  ticket = slot->copy(body.copiesFrom(slot->data(), staged), body.means());
  body.advance(staged);
  return Flow::Moved;
}

void FrameWriter::add(Bytes head, Body body) {
  bodyBytes_ += body.bytesLeft();
  frames_.push_back({std::move(head), std::move(body)});
}

void FrameWriter::clear() {
  frames_.clear();
  bodyBytes_ = 0;
}

Flow FrameWriter::send(Wire& wire) {
  if (frames_.empty()) return Flow::Asleep;
  const bool hasSlots = stageAhead();
  const auto held = collectParts();
  if (parts_.empty()) return Flow::Waiting;
  const auto [flow, sent] = wire.send(parts_);
  // Also on a wire that is polled for room, a peer that does not read must not keep the slots.
  if (flow == Flow::Asleep || flow == Flow::Waiting) return hasSlots ? std::max(flow, waitForRoom()) : flow;
  if (flow == Flow::Closed) return flow;
  blockedSince_.reset();
  advance(sent);
  return Flow::Moved;
}

/// Returns whether any frame holds a slot.
bool FrameWriter::stageAhead() {
  size_t staged = 0;
  for (Outgoing& frame : frames_) {
    if (staged == kStagedAhead || bodyBytes_ == 0) break;
    if (!frame.needsStage()) continue;
    if (!frame.slot) {
      frame.slot = StagingSlot::take(StagingSlot::Use::Send, frame.body.gpu());
      if (!frame.slot) break;
      const auto held = frame.body.hold();
      frame.slot->copy(frame.body.copiesTo(frame.slot->data(), frame.body.bytesLeft()), frame.body.means());
      frame.slotSent = 0;
    }
    ++staged;
  }
  return staged > 0;
}

/// Lists what can be sent now, and returns what keeps it in place.
std::shared_lock<std::shared_mutex> FrameWriter::collectParts() {
  parts_.clear();
  size_t bytes = 0;
  for (Outgoing& frame : frames_) {
    if (bytes >= kBytesPerCall || parts_.size() + frame.body.rest().size() >= IOV_MAX) break;
    if (frame.needsStage() && !(frame.slot && frame.slot->isCopied())) break;
    parts_.push_back({frame.head.data() + frame.headSent, frame.head.size() - frame.headSent});
    bytes += parts_.back().iov_len + frame.body.bytesLeft();
    if (frame.slot) {
      parts_.push_back({frame.slot->data() + frame.slotSent, frame.body.bytesLeft()});
    } else {
      parts_.insert(parts_.end(), frame.body.rest().begin(), frame.body.rest().end());
      if (frame.body.isInRegion()) return frame.body.hold();
    }
  }
  return {};
}

void FrameWriter::advance(size_t sent) {
  while (sent > 0) {
    Outgoing& frame = frames_.front();
    const size_t ofHead = std::min(sent, frame.head.size() - frame.headSent);
    const size_t ofBody = std::min(sent - ofHead, frame.body.bytesLeft());
    frame.headSent += ofHead;
    frame.slotSent += ofBody;
    frame.body.advance(ofBody);
    bodyBytes_ -= ofBody;
    sent -= ofHead + ofBody;
    if (frame.headSent < frame.head.size() || frame.body.bytesLeft() > 0) return;
    frames_.pop_front();
    ++framesSent_;
  }
}

Flow FrameWriter::waitForRoom() {
  if (!blockedSince_) blockedSince_ = Clock::now();
  if (Clock::now() - *blockedSince_ < kStallLimitWithSlots) return Flow::Waiting;
  for (Outgoing& frame : frames_) frame.slot.reset();
  return Flow::Asleep;
}

}  // namespace weft::detail
