#include "transport/ib/target.hpp"

#include "transport/ib/verbs/dynamic.hpp"

namespace weft::detail::ib {

Bytes Target::answer(ByteView question) {
  Reader reader(question, "question");
  Writer reply;
  switch (reader.getEnum(Question::Dynamic)) {
    case Question::Pair:
      return reply.put(answer(reader.get<PairQuestion>())).take();
    case Question::Release:
      return reply.put<uint32_t>(pairs_.erase({0, reader.get<ReleaseQuestion>().number})).take();
    case Question::Stream:
      return reply.put(answer(reader.get<StreamQuestion>())).take();
    case Question::Key:
      return reply.put(answer(reader.get<KeyQuestion>())).take();
    case Question::Dynamic:
      break;
  }
  const DynamicTarget& target = site_.dynamicTarget();
  return reply.put(DynamicQuestion::Answer{target.key(), target.number()}).take();
}

const Port& Target::railAt(uint32_t index) const {
  if (index >= site_.rails().size()) throwInvalid("its endpoint has no NIC {}", index);
  return site_.rails()[index];
}

PairAddress Target::answer(const PairQuestion& question) {
  const Port& port = railAt(question.rail);
  if (question.mayCarryStream == 0) {
    QueuePair pair(port, {});
    pair.connect(question.port, question.pair);
    return pairs_.emplace(std::pair(question.rail, pair.address().number), std::move(pair)).first->second.address();
  }
  if (streamQueue_) throwInvalid("it has a stream already");
  constexpr uint32_t kReplies = 64;
  const auto receives = static_cast<uint32_t>(port.options.config.maxRecvWr);
  auto queue = std::make_shared<SendQueue>(port, SendQueue::Limits{{kReplies, kReplies, receives}, 8, 16});
  queue->pair().connect(question.port, question.pair);
  streamQueue_ = std::move(queue);
  return streamQueue_->pair().address();
}

RingAddress Target::answer(const StreamQuestion& question) {
  if (!streamQueue_ || responder_) throwInvalid("it has no queue pair for another stream");
  auto wire = std::make_unique<RingWire>(streamQueue_);
  wire->connect(question.ring);
  const RingAddress address = wire->address();
  responder_ = std::make_shared<Responder>(server_.streamThread(0), std::move(wire), refusals_);
  responder_->loop().post([responder = responder_] { responder->start(); });
  return address;
}

MemoryKey Target::answer(const KeyQuestion& question) const {
  const std::shared_ptr<Region> region = Region::find(question.region);
  if (const auto held = region ? region->tryHold() : std::shared_lock<std::shared_mutex>()) {
    return keyFor(*region, railAt(question.rail));
  }
  if (Region::wasSemaphore(question.region)) return {.reach = MemoryKey::Reach::Gone};
  Region::throwClosed();
}

void Target::close(bool peerListens) {
  if (streamQueue_ && !peerListens) streamQueue_->halt();
  if (responder_) Responder::closeAll({responder_});
  if (streamQueue_) streamQueue_->halt();
  responder_.reset();
  streamQueue_.reset();
  pairs_.clear();
}

}  // namespace weft::detail::ib
