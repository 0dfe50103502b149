#include "transport/tcp/requester.hpp"

#include <sys/epoll.h>

namespace weft::detail {

namespace {

using namespace std::chrono_literals;

// These bound what a peer that stops reading costs.
constexpr size_t kMaxJobs = 1024;
constexpr size_t kMaxUnanswered = 2048;
constexpr size_t kMaxFramesAhead = 256;
constexpr size_t kMaxQueuedBytes = 4 * kMaxFrameBytes;

constexpr int kRepliesPerTurn = 8;

}  // namespace

Job::Job(const Operation& operation, uint64_t skipped, uint64_t bytes)
    : header_{operation.verb, operation.form, 0, operation.remote->region(), operation.value, operation.expected},
      result_(operation.result),
      isSignal_(operation.isSignal) {
  constexpr uint64_t kLightBytes = 64 << 10;
  if (!isTransfer(verb())) {
    ranges_.push_back({operation.offset, nullptr, sizeof(uint64_t)});
    return;
  }
  if (operation.payload.empty()) {
    gpu_ = operation.local->gpuQueue();
    means_ = operation.local->stagingMeans();
  } else {
    const ByteView part = operation.payload.subspan(skipped, bytes);
    payload_.assign(part.begin(), part.end());
  }
  light_ = bytes <= kLightBytes && !(gpu_ && verb() == Verb::Write);

  operation.forEachPart(skipped, bytes, [&](uint64_t remoteOffset, uint64_t localOffset, uint64_t size) {
    ranges_.push_back({remoteOffset, operation.local->data() + localOffset, size});
  });
}

Job::Frame Job::takeFrame() {
  std::vector<FrameRange> taken;
  Body body(gpu_, means_);
  uint64_t bytes = 0;
  while (hasMoreFrames() && bytes < kMaxFrameBytes && taken.size() < kMaxFrameRanges) {
    Range& range = ranges_[next_];
    const uint64_t part = std::min(range.bytes, kMaxFrameBytes - bytes);
    taken.push_back({range.remoteOffset, part});
    if (isTransfer(verb()) && payload_.empty()) body.append(range.local, part);
    bytes += part;
    if (part == range.bytes) {
      ++next_;
    } else {
      range = {range.remoteOffset + part, range.local + part, range.bytes - part};
    }
  }

  header_.ranges = taken.size();
  Writer head;
  head.put(header_).putRaw({reinterpret_cast<const char*>(taken.data()), taken.size() * sizeof(FrameRange)});
  if (!payload_.empty())
    head.putRaw(ByteView(payload_).subspan(std::exchange(payloadTaken_, payloadTaken_ + bytes), bytes));
  return {head.take(), std::move(body)};
}

void Requester::attach(std::shared_ptr<Wire> wire, const std::string& failure) {
  loop_.post([this, self = shared_from_this(), wire = std::move(wire), failure] {
    {
      const std::scoped_lock lock(working_);
      if (stopped_) return;
      wire_ = wire;
      if (!wire_) end_ = {Clock::now(), failure};
      guarded([&] {
        if (wire_) loop_.watch(wire_->wakeUpFile(), EPOLLIN | EPOLLOUT | EPOLLET, self);
        return Flow::Moved;
      });
    }
    onReady(0);
  });
}

bool Requester::hasRoom() {
  const std::scoped_lock lock(submitting_);
  return unfinished_.size() < kMaxJobs;
}

void Requester::submit(Ticket ticket, Job job) {
  const std::scoped_lock lock(submitting_);
  submitted_.push_back(std::move(job));
  unfinished_.push_back(ticket);
  oldestUnfinished_ = unfinished_.front();
}

void Requester::dispatch() {
  std::unique_lock submitting(submitting_);
  if (submitted_.empty()) return;
  submitting.unlock();

  if (const std::unique_lock lock(working_, std::try_to_lock); lock && wire_ && !end_ && writer_.framesQueued() == 0) {
    guarded([this] {
      admit();
      if (!std::ranges::all_of(jobs_, &Job::isLight)) return Flow::Waiting;
      makeFrames();
      return writer_.send(*wire_);
    });
    if (jobs_.empty() && writer_.framesQueued() == 0) return;
  }
  wakeLoop();
}

void Requester::wakeLoop() {
  if (woken_.exchange(true)) return;
  loop_.post([self = shared_from_this()] {
    self->woken_.exchange(false);
    self->onReady(0);
  });
}

/// Runs `step` unless there is a fault, and makes a fault of what it throws.
template <class Step>
Flow Requester::guarded(Step step) {
  if (stopped_) return Flow::Closed;
  FaultDomain& domain = peer_.domain();
  try {
    if (!domain.hasFault()) return step();
  } catch (const std::exception& error) {
    domain.raise({ErrorCode::RemoteError,
                  text("a request of {} to {} failed: {}", domain.options().ownName, peer_.name(), messageOf(error))});
  }
  dropJobs();
  return Flow::Closed;
}

void Requester::onReady(uint32_t /*events*/) {
  const std::scoped_lock lock(working_);
  const Flow flow = guarded([this] { return work(); });
  if (flow == Flow::Closed || end_) dropWire();
  if (flow == Flow::Waiting || flow == Flow::Moved) loop_.revisit(shared_from_this(), flow == Flow::Moved);
}

void Requester::onExit() {
  const std::scoped_lock lock(working_);
  dropJobs();
  dropWire();
}

Flow Requester::work() {
  admit();
  if (end_) return afterEnd();
  if (!wire_) return Flow::Asleep;
  Flow flow = makeFrames();
  // Replies may still be unread when sending fails, so the reading side decides when the stream has ended.
  if (const Flow sending = writer_.send(*wire_); sending != Flow::Closed) flow = std::max(flow, sending);
  flow = std::max(flow, receive());
  flow = std::max(flow, retire());
  if (flow != Flow::Closed) return flow;
  end_ = {Clock::now(), "closed its stream, or the network broke it"};
  writer_.clear();
  return Flow::Moved;
}

void Requester::admit() {
  const std::scoped_lock lock(submitting_);
  std::ranges::move(submitted_, std::back_inserter(jobs_));
  submitted_.clear();
}

Flow Requester::makeFrames() {
  while (!jobs_.empty() && sent_.size() < kMaxUnanswered && writer_.framesQueued() < kMaxFramesAhead &&
         writer_.bodyBytesQueued() < kMaxQueuedBytes) {
    Job& job = jobs_.front();
    if (!progress_.reached(job.after)) return Flow::Waiting;
    Job::Frame frame = job.takeFrame();
    sent_.push_back({job.verb(), job.isSignal(), !job.hasMoreFrames(), {}, job.result()});
    if (job.verb() == Verb::Read) std::swap(frame.body, sent_.back().target);
    writer_.add(std::move(frame.head), std::move(frame.body));
    if (!job.hasMoreFrames()) jobs_.pop_front();
  }
  return Flow::Asleep;
}

Flow Requester::receive() {
  for (int step = 0; step < kRepliesPerTurn; ++step) {
    Flow flow = Flow::Moved;
    if (inBody_) {
      Sent& read = sent_[answered_ - retired_];
      flow = reader_.receive(*wire_, read.target, read.landing);
      inBody_ = read.target.bytesLeft() > 0;
      answered_ += inBody_ ? 0 : 1;
    } else if (flow = reader_.await(*wire_, sizeof(Reply)); flow == Flow::Moved) {
      takeReply(Reader(reader_.buffered(), "reply").get<Reply>());
      reader_.skip(sizeof(Reply));
    }
    if (flow != Flow::Moved) return step > 0 ? std::max(flow, Flow::Moved) : flow;
  }
  return Flow::Moved;
}

void Requester::takeReply(const Reply& reply) {
  const auto require = [](bool valid) {
    if (!valid) throwInvalid("the reply does not fit the request");
  };
  const auto needsNoMore = [](const Sent& sent) { return sent.verb == Verb::Write || sent.verb == Verb::Store; };
  require(reply.requests > answered_ && reply.requests <= writer_.framesSent());
  for (; answered_ + 1 < reply.requests; ++answered_) require(needsNoMore(sent_[answered_ - retired_]));

  const Sent& last = sent_[answered_ - retired_];
  if (last.verb == Verb::Read) {
    require(reply.type == Reply::Type::Data && reply.value == last.target.bytesLeft());
    inBody_ = true;
    return;
  }
  require(reply.type == (needsNoMore(last) ? Reply::Type::Done : Reply::Type::Value));
  if (last.result) *last.result = reply.value;
  ++answered_;
}

Flow Requester::retire() {
  Flow flow = Flow::Asleep;
  for (; retired_ < answered_; ++retired_, flow = Flow::Moved) {
    const Sent& oldest = sent_.front();
    if (oldest.landing != 0 && !oldest.target.gpu()->reached(oldest.landing)) return std::max(flow, Flow::Waiting);
    if (oldest.endsJob) finishJob();
    sent_.pop_front();
  }
  return flow;
}

void Requester::finishJob() {
  const std::scoped_lock lock(submitting_);
  unfinished_.pop_front();
  oldestUnfinished_ = unfinished_.empty() ? StreamProgress::kNone : unfinished_.front();
}

Flow Requester::afterEnd() {
  if (const Flow flow = retire(); flow != Flow::Asleep) return flow;
  const bool onlySignals = std::ranges::all_of(sent_, &Sent::isSignal) && std::ranges::all_of(jobs_, &Job::isSignal);
  // A peer that has left waits for no signal, so none is lost.
  if (onlySignals && (peer_.hasLeft() || sent_.size() + jobs_.size() == 0)) {
    for (size_t count = sent_.size() + jobs_.size(); count > 0; --count) finishJob();
    sent_.clear();
    jobs_.clear();
    return Flow::Asleep;
  }
  if (Clock::now() - end_->first < kRootCauseDelay || !ping_.isOver(peer_)) return Flow::Waiting;
  throwError(ErrorCode::RemoteError, "{} {}", peer_.name(), peer_.hasLeft() ? "has left" : end_->second);
}

void Requester::stop() {
  const std::scoped_lock lock(working_);
  dropJobs();
}

void Requester::dropJobs() {
  stopped_ = true;
  for (const Sent& sent : sent_) {
    if (sent.landing != 0) sent.target.gpu()->finish(100ms);
  }
  writer_.clear();
  sent_.clear();
  jobs_.clear();
}

void Requester::close() noexcept {
  loop_.tearDown([this] { onExit(); });
}

void Requester::dropWire() {
  if (wire_) loop_.forget(std::exchange(wire_, nullptr)->wakeUpFile());
}

}  // namespace weft::detail
