#include "transport/ib/target.hpp"

#include "transport/ib/verbs/dynamic.hpp"

namespace weft::detail::ib {

Bytes Target::answer(ByteView setupRequest) {
  Reader reader(setupRequest, "question");
  Writer reply;
  switch (reader.getEnum(SetupRequest::Dynamic)) {
    case SetupRequest::Pair:
      return reply.put(answer(reader.get<PairRequest>())).take();
    case SetupRequest::Release:
      return reply.put<uint32_t>(pairs_.erase({0, reader.get<ReleaseRequest>().number})).take();
    case SetupRequest::Stream:
      return reply.put(answer(reader.get<StreamRequest>())).take();
    case SetupRequest::Key:
      return reply.put(answer(reader.get<KeyRequest>())).take();
    case SetupRequest::Dynamic:
      break;
  }
  const DynamicTarget& target = ibEndpoint_.dynamicTarget();
  return reply.put(DynamicRequest::Answer{target.key(), target.number()}).take();
}

const Port& Target::railAt(uint32_t index) const {
  if (index >= ibEndpoint_.rails().size()) throwInvalid("its endpoint has no NIC {}", index);
  return ibEndpoint_.rails()[index];
}

PairAddress Target::answer(const PairRequest& setupRequest) {
  const Port& port = railAt(setupRequest.rail);
  if (setupRequest.mayCarryStream == 0) {
    QueuePair pair(port, {});
    pair.connect(setupRequest.port, setupRequest.pair);
    return pairs_.emplace(std::pair(setupRequest.rail, pair.address().number), std::move(pair)).first->second.address();
  }
  if (streamQueue_) throwInvalid("it has a stream already");
  constexpr uint32_t kReplies = 64;
  const auto receives = static_cast<uint32_t>(port.options.config.maxRecvWr);
  auto queue = std::make_shared<SendQueue>(port, SendQueue::Limits{{kReplies, kReplies, receives}, 8, 16});
  queue->pair().connect(setupRequest.port, setupRequest.pair);
  streamQueue_ = std::move(queue);
  return streamQueue_->pair().address();
}

RingAddress Target::answer(const StreamRequest& setupRequest) {
  if (!streamQueue_ || responder_) throwInvalid("it has no queue pair for another stream");
  auto wire = std::make_unique<RingWire>(streamQueue_);
  wire->connect(setupRequest.ring);
  const RingAddress address = wire->address();
  responder_ = std::make_shared<Responder>(server_.streamThread(0), std::move(wire), refusals_);
  responder_->loop().post([responder = responder_] { responder->start(); });
  return address;
}

MemoryKey Target::answer(const KeyRequest& setupRequest) const {
  const std::shared_ptr<Region> region = Region::find(setupRequest.region);
  if (const auto held = region ? region->tryHold() : std::shared_lock<std::shared_mutex>()) {
    return keyFor(*region, railAt(setupRequest.rail));
  }
  if (Region::wasSemaphore(setupRequest.region)) return {.reach = MemoryKey::Reach::Gone};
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
