#include "transport/tcp/responder.hpp"

#include <sys/epoll.h>

#include <weft/device/atomic.hpp>

#include "platform/cells.hpp"

namespace weft::detail {

namespace {

/// A peer that does not read its replies is not read either.
constexpr size_t kMaxQueuedReplies = 64;
// Together these let the other streams of the thread have their turn.
constexpr int kStepsPerTurn = 64;
constexpr size_t kBytesPerTurn = 1 << 20;

void checkHeader(const RequestHeader& header) {
  if (header.verb > Verb::CompareSwap) throwInvalid("its type, {}, is unknown", static_cast<uint32_t>(header.verb));
  if (static_cast<AtomicOp>(header.form.op) > AtomicOp::Set || header.form.part > WordForm::Part::High) {
    throwInvalid("its kind of atomic is unknown");
  }
  const uint32_t limit = isTransfer(header.verb) ? kMaxFrameRanges : 1;
  if (header.ranges == 0 || header.ranges > limit) {
    throwInvalid("it has {} ranges, and may have from 1 to {}", header.ranges, limit);
  }
}

Body checkRanges(const RequestHeader& header, Reader& ranges, const std::shared_ptr<Region>& region) {
  Body body(region);
  const std::span<char> memory = region->memory();
  for (uint32_t index = 0; index < header.ranges; ++index) {
    const auto range = ranges.get<FrameRange>();
    if (range.bytes == 0 || range.bytes > kMaxFrameBytes - body.bytesLeft()) {
      throwInvalid("it has a range of {} bytes, and a frame carries from 1 to {}", range.bytes, kMaxFrameBytes);
    }
    if (!fits(range.offset, range.bytes, memory.size())) {
      throwInvalid("its range of {} bytes at offset {} goes outside its memory of {} bytes", range.bytes, range.offset,
                   memory.size());
    }
    char* start = memory.data() + range.offset;
    if (!isTransfer(header.verb) && (range.bytes != sizeof(uint64_t) || addressOf(start) % sizeof(uint64_t) != 0)) {
      throwInvalid("its {} bytes at offset {} are no aligned word", range.bytes, range.offset);
    }
    body.append(start, range.bytes);
  }
  return body;
}

}  // namespace

void Responder::start() {
  if (!wire_) return drop();
  loop_.watch(wire_->wakeUpFile(), EPOLLIN | EPOLLOUT | EPOLLET, shared_from_this());
}

void Responder::onReady(uint32_t /*events*/) {
  if (!wire_) return;
  try {
    const Flow flow = leaving_ ? leave() : work();
    if (flow == Flow::Closed) return drop();
    if (flow != Flow::Asleep) loop_.revisit(shared_from_this(), flow == Flow::Moved);
  } catch (const std::exception& error) {
    if (!leaving_) refusals_(messageOf(error), cutAt_.has_value());
    drop();
  }
}

Flow Responder::work() {
  Flow flow = cutAt_ ? Flow::Closed : serve();
  if (flow == Flow::Closed) return afterHangUp();
  flow = std::max(flow, acknowledge());
  return std::max(flow, sendReplies());
}

Flow Responder::serve() {
  size_t bytes = 0;
  for (int step = 0; step < kStepsPerTurn && bytes < kBytesPerTurn; ++step) {
    const bool isNew = !request_;
    const Flow flow = isNew ? readRequest() : carryOut(*request_);
    if (flow != Flow::Moved) return step > 0 ? std::max(flow, Flow::Moved) : flow;
    if (isNew) bytes += request_->body.bytesLeft();
  }
  return Flow::Moved;
}

Flow Responder::readRequest() {
  if (writer_.framesQueued() >= kMaxQueuedReplies) return Flow::Asleep;  // Sending them brings us back here.
  if (const Flow flow = reader_.await(*wire_, sizeof(RequestHeader)); flow != Flow::Moved) return flow;
  const auto header = Reader(reader_.buffered(), "request").get<RequestHeader>();
  checkHeader(header);
  const size_t headBytes = sizeof header + header.ranges * sizeof(FrameRange);
  if (const Flow flow = reader_.await(*wire_, headBytes); flow != Flow::Moved) return flow;

  Request request{header, Region::find(header.region), {}};
  if (request.region) {
    Reader ranges(reader_.buffered().subspan(sizeof header), "request");
    request.body = checkRanges(header, ranges, request.region);
  } else if (header.verb != Verb::Store || !Region::wasSemaphore(header.region)) {
    throwInvalid(
        "its key is unknown, or its memory is no longer registered; the owner must keep its RegisteredMemory "
        "while peers use it");
  }
  reader_.skip(headBytes);
  request_ = std::move(request);
  return Flow::Moved;
}

Flow Responder::carryOut(Request& request) {
  const Verb verb = request.header.verb;
  // Earlier requests come first: reads that have yet to take their bytes, and work in another device's queue.
  if (verb != Verb::Read && writer_.bodyBytesQueued() > 0) return Flow::Asleep;
  if (request.body.gpu() != gpu_ && !isGpuSettled()) return Flow::Waiting;

  if (verb == Verb::Read) {
    const size_t bytes = request.body.bytesLeft();
    reply(Reply::Type::Data, carriedOut_ + 1, bytes, std::move(request.body));
  } else if (verb == Verb::Write) {
    const Flow flow = reader_.receive(*wire_, request.body, lastTicket_);
    if (flow != Flow::Moved) return flow;
    gpu_ = request.body.gpu();
    if (request.body.bytesLeft() > 0) return Flow::Moved;
  } else if (const Flow flow = changeWord(request); flow != Flow::Moved) {
    return flow;
  }
  ++carriedOut_;
  request_.reset();
  return Flow::Moved;
}

Flow Responder::changeWord(Request& request) {
  if (!request.region) return Flow::Moved;
  const RequestHeader& header = request.header;
  auto* word = static_cast<uint64_t*>(request.body.rest().front().iov_base);
  const std::shared_ptr<GpuQueue>& gpu = request.body.gpu();

  if (!std::exchange(request.started, true)) {
    if (header.verb == Verb::Store) Backoff::alertAll();  // The kernel that waits for it is about to answer.
    auto held = request.region->tryHold();
    if (!held && header.verb == Verb::Store && Region::wasSemaphore(header.region)) return Flow::Moved;
    if (!held) held = request.region->hold();
    const WordUpdate update{word, header.value, header.expected, header.verb == Verb::CompareSwap, header.form};
    if (header.verb == Verb::Store && !gpu_ && request.region->tryStoreFromCpu(word, header.value)) return Flow::Moved;
    gpu_ = gpu;
    if (!gpu) request.region->requireWritable(reinterpret_cast<char*>(word), sizeof *word);

    if (header.verb == Verb::Store && gpu) {
      lastTicket_ = gpu->store(word, header.value);
    } else if (header.verb == Verb::Store) {
      storeRelease(word, header.value);  // Pairs with the acquire of whoever waits for the word.
    } else if (gpu) {
      if (!atomicResult_) atomicResult_ = std::static_pointer_cast<uint64_t>(allocateHostCell(gpu->device()));
      lastTicket_ = gpu->update(update, atomicResult_);
    } else {
      reply(Reply::Type::Value, carriedOut_ + 1, update.apply());
    }
  }
  if (!gpu || header.verb == Verb::Store) return Flow::Moved;
  if (!isGpuSettled()) return Flow::Waiting;
  reply(Reply::Type::Value, carriedOut_ + 1, *atomicResult_);
  return Flow::Moved;
}

bool Responder::isGpuSettled() {
  if (gpu_ && !gpu_->reached(lastTicket_)) return false;
  gpu_.reset();
  milestone_.reset();
  complete_ = carriedOut_;
  return true;
}

void Responder::reply(Reply::Type type, uint64_t requests, uint64_t value, Body body) {
  writer_.add(Writer().put(Reply{type, requests, value}).take(), std::move(body));
  acknowledged_ = requests;
}

Flow Responder::acknowledge() {
  // A GPU that is kept busy never settles, so its progress is followed from one milestone to the next.
  if (milestone_ && gpu_->reached(milestone_->second)) complete_ = std::exchange(milestone_, std::nullopt)->first;
  if (!milestone_ && !isGpuSettled()) milestone_ = {carriedOut_, lastTicket_};
  // Replies count all requests so far, so one that has to wait can stand for many.
  if (complete_ > acknowledged_ && writer_.framesQueued() == 0) reply(Reply::Type::Done, complete_);
  return gpu_ ? Flow::Waiting : Flow::Asleep;
}

Flow Responder::sendReplies() {
  const Flow flow = writer_.send(*wire_);
  if (flow != Flow::Closed) return flow;
  writer_.clear();  // The peer has gone, but what it sent before still counts.
  return Flow::Moved;
}

Flow Responder::afterHangUp() {
  const std::string failure = wire_->failure();
  if (failure.empty() && !request_ && reader_.buffered().empty()) return Flow::Closed;
  if (!cutAt_) cutAt_ = Clock::now();
  if (Clock::now() - *cutAt_ < kRootCauseDelay) return Flow::Waiting;
  throwInvalid("{}", failure.empty() ? "it was cut short" : failure);
}

void Responder::close() {
  if (!leaving_) leaving_.emplace(kTimeToLeave);
  onReady(0);
}

void Responder::closeAll(const std::vector<std::shared_ptr<Responder>>& responders) {
  for (const auto& responder : responders) responder->loop().tearDown([&] { responder->close(); });
  const auto isClosed = [](const auto& responder) { return responder->closed_.load(); };
  Deadline(2 * kTimeToLeave).poll([&] { return std::ranges::all_of(responders, isClosed); });
}

/// Closing with unread requests resets the stream, which also discards the replies that the peer does not have yet.
Flow Responder::leave() {
  if (leaving_->passed()) return Flow::Closed;
  Flow flow = acknowledge();
  flow = std::max(flow, sendReplies());
  if (flow != Flow::Asleep || writer_.framesQueued() > 0) return std::max(flow, Flow::Waiting);
  reader_.skip(reader_.buffered().size());
  return wire_->finish() ? Flow::Closed : std::max(reader_.await(*wire_, 1), Flow::Waiting);
}

void Responder::drop() {
  const auto self = shared_from_this();
  if (wire_) loop_.forget(std::exchange(wire_, nullptr)->wakeUpFile());
  writer_.clear();
  request_.reset();
  gpu_.reset();
  closed_ = true;
}

Responders::~Responders() {
  std::vector<std::shared_ptr<Responder>> open;
  for (const std::weak_ptr<Responder>& each : responders_) {
    if (std::shared_ptr<Responder> responder = each.lock()) open.push_back(std::move(responder));
  }
  Responder::closeAll(open);
}

void Responders::accept(EventLoop& thread, File socket, Refusals refusals) {
  const auto responder = std::make_shared<Responder>(thread, wireOver(std::move(socket)), std::move(refusals));
  sweeper_.sweep(responders_, [](const auto& each) { return each.expired(); });
  responders_.push_back(responder);
  thread.post([responder] { responder->start(); });
}

}  // namespace weft::detail
