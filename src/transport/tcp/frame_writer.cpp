#include "transport/tcp/frame_writer.hpp"

#include <climits>

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

constexpr size_t kStagedAhead = 3;
/// Lets the other streams of the thread have their turn.
constexpr size_t kBytesPerCall = 1 << 20;
/// After that a stream that cannot send gives its slots to those that can.
constexpr Duration kPatienceWithSlots = 2ms;

static_assert(kMaxFrameRanges < IOV_MAX);

}  // namespace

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
      frame.slot->copy(frame.body.copiesTo(frame.slot->data(), frame.body.bytesLeft()));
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
  if (Clock::now() - *blockedSince_ < kPatienceWithSlots) return Flow::Waiting;
  for (Outgoing& frame : frames_) frame.slot.reset();
  return Flow::Asleep;
}

}  // namespace weft::detail
