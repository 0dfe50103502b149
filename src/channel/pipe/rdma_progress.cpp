#include "channel/pipe/rdma_progress.hpp"

namespace weft::detail {

namespace {

/// A queue pair stands still while 16 atomics are in flight, so a stripe with many slots announces several at a time.
constexpr uint32_t kMostSignals = 8;

uint64_t offsetIn(const RegisteredMemory& memory, const void* place) {
  return addressOf(place) - addressOf(memory.data());
}

uint64_t offsetOfLabel(uint32_t label) {
  return label / PipeHead::kLabels * sizeof(PipeHead) + offsetof(PipeHead, labels) +
         label % PipeHead::kLabels * sizeof(PipeHead::Label);
}

}  // namespace

Flow RdmaProgress::advance() {
  bool moved = tryGrant();
  while (signals_.size() < kMostSignals && trySend()) moved = true;
  if (!moved && signals_.empty() && signalled_ == written_ && !lacksLabel_) return Flow::Waiting;
  Carrier& carrier = connection_.carrier();
  carrier.dispatch();
  for (; !signals_.empty() && carrier.reached(signals_.front().ticket); signals_.pop_front()) {
    storeRelease(&stripe_.outbound.tails[stripe_.index].freed, signals_.front().end);
    moved = true;
  }
  return moved ? Flow::Moved : Flow::Waiting;
}

bool RdmaProgress::isFlowOpen() {
  if (flow_) return true;
  const std::array samples{Operation{Verb::Write, &inside(theirs_.slots), &inside(own_.slots)},
                           Operation{Verb::Write, &inside(theirs_.heads), &inside(own_.words)}};
  flow_ = connection_.carrier().tryOpenFlow(stripe_.index, samples);
  return flow_.has_value();
}

bool RdmaProgress::trySend() {
  const uint64_t slotsPerSignal = divideUp<uint32_t>(std::min(own_.shape.slots, theirs_.shape.slots), kMostSignals);
  // The second acquire pairs with the peer's signal, which comes after its device has read those slots.
  const uint64_t end = std::min({loadAcquire(&stripe_.outbound.heads[stripe_.index].filled),
                                 loadAcquire(&stripe_.granted) + theirs_.shape.slots, signalled_ + slotsPerSignal});
  if (end == signalled_ || !isFlowOpen()) return false;
  for (; written_ < end; ++written_) {
    if (!tryWriteSlot()) return false;
  }
  const uint64_t filled = stripe_.index * sizeof(PipeHead) + offsetof(PipeHead, filled);
  const std::optional<Ticket> ticket = tryRaise(theirs_.heads, filled, signalled_, written_, *flow_);
  if (!ticket) return false;
  signals_.push_back({*ticket, written_});
  signalled_ = written_;
  return true;
}

bool RdmaProgress::tryWriteSlot() {
  const PipeHead::Label& label = stripe_.outbound.labelAt(stripe_.index, written_);
  const char* slot = stripe_.outbound.slots + own_.shape.offsetOf(stripe_.index, written_);
  const uint64_t theirSlot = theirs_.shape.bytes() + theirs_.shape.offsetOf(stripe_.index, written_);
  if (!lacksLabel_ && !tryWrite(theirs_.slots, theirSlot, own_.slots, slot, label.bytes)) return false;
  const uint64_t theirLabel = offsetOfLabel(theirs_.shape.labelOf(stripe_.index, written_));
  lacksLabel_ = !tryWrite(theirs_.heads, theirLabel, own_.words, &label, sizeof label);
  return !lacksLabel_;
}

/// Half the slots at a time, which leaves the sender the other half.
bool RdmaProgress::tryGrant() {
  const uint64_t freed = loadAcquire(&stripe_.inbound.tails[stripe_.index].freed);
  if (2 * (freed - grantedToPeer_) < own_.shape.slots) return false;
  if (!tryRaise(theirs_.words, offsetIn(own_.words, &stripe_.granted), grantedToPeer_, freed, 0)) return false;
  grantedToPeer_ = freed;
  return true;
}

bool RdmaProgress::tryWrite(const RegisteredMemory& dst, uint64_t offset, const RegisteredMemory& src, const void* from,
                            uint64_t bytes) {
  const Segment segment{offset, offsetIn(src, from), bytes};
  return bytes == 0 || connection_.tryStart({.verb = Verb::Write,
                                             .remote = &inside(dst),
                                             .local = &inside(src),
                                             .segments = {&segment, 1},
                                             .flow = *flow_});
}

std::optional<Ticket> RdmaProgress::tryRaise(const RegisteredMemory& memory, uint64_t offset, uint64_t from,
                                             uint64_t to, uint32_t flow) {
  return connection_.tryStart({.verb = Verb::Store,
                               .remote = &inside(memory),
                               .offset = offset,
                               .value = to,
                               .expected = from,
                               .isSignal = true,
                               .flow = flow});
}

}  // namespace weft::detail
