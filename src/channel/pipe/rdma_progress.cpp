#include "channel/pipe/rdma_progress.hpp"

namespace weft::detail {

namespace {

uint64_t offsetIn(const RegisteredMemory& memory, const void* place) {
  return addressOf(place) - addressOf(memory.data());
}

}  // namespace

Flow RdmaProgress::advance() {
  bool moved = tryGrant();
  while (trySend()) moved = true;
  if (!moved && completed_ == started_ && stage_ == Stage::Data) return Flow::Waiting;
  Carrier& carrier = connection_.carrier();
  carrier.dispatch();
  for (; completed_ < started_ && carrier.reached(tickets_[stripe_.shape.slotAt(completed_)]); moved = true) {
    storeRelease(&stripe_.outbound.tail.freed, ++completed_);
  }
  return moved ? Flow::Moved : Flow::Waiting;
}

bool RdmaProgress::trySend() {
  // The second acquire pairs with the peer's signal, which comes after its device has read those slots.
  if (started_ == loadAcquire(&stripe_.outbound.head.filled) ||
      started_ >= loadAcquire(&granted_) + stripe_.shape.slots) {
    return false;
  }
  const PipeHead::Label& label = stripe_.labelOf(stripe_.outbound, started_);
  if (stage_ == Stage::Data) {
    if (!tryWrite(&Memories::slots, stripe_.slotOf(stripe_.inbound, started_),
                  stripe_.slotOf(stripe_.outbound, started_), label.bytes))
      return false;
    stage_ = Stage::Label;
  }
  if (stage_ == Stage::Label) {
    if (!tryWrite(&Memories::words, &stripe_.labelOf(stripe_.inbound, started_), &label, sizeof label)) return false;
    stage_ = Stage::Signal;
  }
  const std::optional<Ticket> ticket = tryRaise(stripe_.inbound.head.filled, started_, started_ + 1);
  if (!ticket) return false;
  tickets_[stripe_.shape.slotAt(started_++)] = *ticket;
  stage_ = Stage::Data;
  return true;
}

/// Half the slots at a time, which leaves the sender the other half.
bool RdmaProgress::tryGrant() {
  const uint64_t freed = loadAcquire(&stripe_.inbound.tail.freed);
  if (2 * (freed - grantedToPeer_) < stripe_.shape.slots || !tryRaise(granted_, grantedToPeer_, freed)) return false;
  grantedToPeer_ = freed;
  return true;
}

/// `to` is the place in this rank's own memory that stands for the peer's.
bool RdmaProgress::tryWrite(RegisteredMemory Memories::* memory, const void* to, const void* from, uint64_t bytes) {
  const Segment segment{offsetIn(own_.*memory, to), offsetIn(own_.*memory, from), bytes};
  return bytes == 0 ||
         connection_.tryStart({Verb::Write, &inside(theirs_.*memory), &inside(own_.*memory), {&segment, 1}});
}

std::optional<Ticket> RdmaProgress::tryRaise(const uint64_t& word, uint64_t from, uint64_t to) {
  return connection_.tryStart({.verb = Verb::Store,
                               .remote = &inside(theirs_.words),
                               .offset = offsetIn(own_.words, &word),
                               .value = to,
                               .expected = from,
                               .isSignal = true});
}

}  // namespace weft::detail
