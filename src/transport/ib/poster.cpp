#include "transport/ib/poster.hpp"

namespace weft::detail::ib {

namespace {

SendQueue::Limits limitsOf(const IbConfig& config, bool mayCarryStream) {
  // A queue pair that fails completes every request, signalled or not, so the completion queue bounds them too.
  const auto positive = [](int value) { return static_cast<uint32_t>(value); };
  const QueuePair::Shape shape{positive(std::min(config.maxSendWr, config.maxCqSize)), positive(config.maxCqSize),
                               mayCarryStream ? positive(config.maxRecvWr) : 0};
  return {shape, positive(config.maxWrPerSend), positive(config.maxCqPollNum)};
}

Work probeAt(uint64_t address, uint32_t key) { return {Work::Kind::Probe, 1, address, key}; }

}  // namespace

bool Poster::isOpen(size_t index) {
  Rail& rail = rails_[index];
  if (rail.isOpen) return true;
  const Port& port = ibPeer_.ownRails()[railAt(index)];
  const bool mayCarryStream = index == 0 && !onlyRail_;
  if (!rail.queue) {
    rail.isOnTrial = std::make_shared<std::atomic<bool>>(railAt(index) > 0);
    const auto report = [&ibPeer = ibPeer_, &port, isOnTrial = rail.isOnTrial](const Failure& failure) {
      if (!*isOnTrial) ibPeer.report(port, failure);
    };
    rail.queue = std::make_shared<SendQueue>(port, limitsOf(port.options.config, mayCarryStream), report);
    rail.remote = ibPeer_.ask(PairRequest{port.address, rail.queue->pair().address(),
                                          static_cast<uint32_t>(railAt(index)), mayCarryStream ? 1U : 0U});
  }
  if (!rail.trial) {
    const std::optional<PairAddress> remote = rail.remote.tryGet();
    if (!remote) return false;
    rail.queue->pair().connect(ibPeer_.theirRails()[railAt(index)], *remote);
  }
  return rail.isOpen = !*rail.isOnTrial || hasPassedTrial(rail, port);
}

/// An empty write needs no key. The NIC itself would go on trying for half a minute.
bool Poster::hasPassedTrial(Rail& rail, const Port& port) {
  if (!rail.trial) {
    rail.trial.emplace(std::chrono::seconds(1));
    rail.queue->tryAdd({Work::Kind::Write, 0});
    rail.queue->post();
  }
  const bool isLate = rail.trial->passed();
  if (rail.queue->completed() > 0) {
    *rail.isOnTrial = false;
    return true;
  }
  if (!isLate && !rail.queue->hasFailed()) return false;
  rail.queue->halt();
  throwError(ErrorCode::RemoteError, "{} does not reach the peer's port", port.describe());
}

bool Poster::hasRoom() const {
  constexpr size_t kMaxBacklog = 256;
  return backlog_.size() < kMaxBacklog;
}

void Poster::start(const Operation& operation, std::span<const Keys> keys, Ticket ticket) {
  const MemoryKey& remote = keys.front().remote;
  const bool isSpread = keys.size() > 1;
  if (operation.verb != Verb::Read || isSpread) settleUnlessIn(isSpread ? std::nullopt : std::optional(remote.place));
  if (!std::exchange(isBatchOpen_, true)) batches_.push_back({ticket});
  if (!isTransfer(operation.verb)) {
    changeWord(operation, remote);
    unsettled_.reset();
    if (operation.verb != Verb::Store || operation.isSignal) return;
    // The owner may drop the memory once it sees the word, so the sink is safer to read.
    const MemoryKey& sink = keys.front().local;
    const bool isNear =
        remote.place != kHostMemory && sink.reach == MemoryKey::Reach::Whole && sink.place == remote.place;
    unsettled_ = {
        remote.place,
        isNear ? probeAt(sink.address, sink.remote) : probeAt(remote.address + operation.offset, remote.remote),
        ticket};
    return;
  }

  const bool writes = operation.verb == Verb::Write;
  if (const MemoryPlace local = keys.front().local.place; !writes && local != kHostMemory) {
    batches_.back().gpusReadInto |= uint64_t{1} << (local % 64U);
  }
  if (!isSpread) {
    const Work probe = transfer(operation, keys.front(), 0, 0, UINT64_MAX);
    if (writes) unsettled_ = {remote.place, probe, ticket};
    return;
  }
  const uint64_t bytes = operation.bytes();
  const uint64_t share = divideUp<uint64_t>(bytes, keys.size());
  take({Step::Kind::Barrier});
  for (size_t rail = 0; rail < keys.size(); ++rail) {
    const Work probe = transfer(operation, keys[rail], rail, rail * share, share);
    if (writes) take({Step::Kind::Add, static_cast<uint8_t>(rail), probe});
  }
  take({Step::Kind::Barrier});
}

void Poster::settle(const MemoryKey& sink, Ticket ticket) {
  if (!std::exchange(isBatchOpen_, true)) batches_.push_back({ticket});
  take({Step::Kind::Add, 0, probeAt(sink.address, sink.remote)});
  dispatch();
}

Work Poster::transfer(const Operation& operation, const Keys& keys, size_t rail, uint64_t skipped, uint64_t bytes) {
  const bool writes = operation.verb == Verb::Write;
  const uint64_t longest = ibPeer_.maxMessage(railAt(rail));
  const char* readable = writes && !operation.local->onGpu() ? operation.local->data() : nullptr;
  uint64_t done = skipped;
  uint64_t end = 0;
  operation.forEachPart(skipped, bytes, [&](uint64_t remoteOffset, uint64_t localOffset, uint64_t size) {
    for (uint64_t at = 0; at < size; at += longest) {
      const Work work{writes ? Work::Kind::Write : Work::Kind::Read,
                      static_cast<uint32_t>(std::min(size - at, longest)),
                      keys.remote.address + remoteOffset + at,
                      keys.remote.remote,
                      keys.local.local,
                      keys.local.address + localOffset + at,
                      readable != nullptr ? readable + localOffset + at : nullptr};
      take({Step::Kind::Add, static_cast<uint8_t>(rail), work},
           operation.payload.empty() ? nullptr : operation.payload.data() + done + at);
    }
    done += size;
    end = keys.remote.address + remoteOffset + size;
  });
  return probeAt(end - 1, keys.remote.remote);
}

void Poster::changeWord(const Operation& operation, const MemoryKey& key) {
  Work work{.kind = operation.verb == Verb::FetchAdd ? Work::Kind::FetchAdd : Work::Kind::CompareSwap,
            .remote = key.address + operation.offset,
            .remoteKey = key.remote,
            .value = operation.value,
            .expected = operation.expected,
            .result = operation.result};
  if (operation.isSignal) {
    work.kind = Work::Kind::Signal;
    work.value -= operation.expected;
  } else if (operation.verb == Verb::Store) {
    // Adding would need the word's value. But a plain write may land before earlier ones, so a probe goes first.
    take({Step::Kind::Add, 0, probeAt(work.remote, key.remote)});
    work.kind = Work::Kind::Store;
  }
  take({Step::Kind::Add, 0, std::move(work)});
}

void Poster::settleUnlessIn(std::optional<MemoryPlace> place) {
  if (!unsettled_ || unsettled_->place == place) return;
  // A write to the host has landed when it is complete, and its memory may have been dropped since.
  if (unsettled_->place != kHostMemory || oldestUnfinished() <= unsettled_->ticket) {
    take({Step::Kind::Add, 0, unsettled_->probe});
  }
  unsettled_.reset();
}

void Poster::dispatch() {
  if (!std::exchange(isBatchOpen_, false)) return;
  settleUnlessIn(kHostMemory);  // A write to a GPU may still be on the bus when it is complete.
  take({.kind = Step::Kind::EndBatch, .batch = &batches_.back()});
}

bool Poster::isAheadOfMessages() {
  dispatch();
  advance();
  return backlog_.empty();
}

/// `payload` is a copy of a write's bytes, which is gone by the time that the backlog has its turn.
void Poster::take(Step step, const char* payload) {
  const char* lasting = step.work.readable;
  if (payload != nullptr) step.work.readable = payload;
  if (backlog_.empty() && tryStep(step)) return;
  step.work.readable = lasting;
  backlog_.push_back(std::move(step));
}

bool Poster::tryStep(const Step& step) {
  if (step.kind == Step::Kind::Add) return rails_[step.rail].queue->tryAdd(step.work);
  if (step.kind == Step::Kind::EndBatch) {
    step.batch->end = firstQueue()->added();
    firstQueue()->post();
    return true;
  }
  bool isDrained = true;
  for (const Rail& rail : rails_) {
    if (!rail.isOpen) continue;
    const uint64_t added = rail.queue->added();
    rail.queue->post();
    isDrained = rail.queue->completed() >= added && isDrained;
  }
  return isDrained;
}

Flow Poster::advance() {
  Flow flow = Flow::Waiting;
  for (; !backlog_.empty() && tryStep(backlog_.front()); flow = Flow::Moved) backlog_.pop_front();
  return backlog_.empty() ? Flow::Asleep : flow;
}

Ticket Poster::oldestUnfinished() {
  const uint64_t completed = rails_[0].isOpen ? firstQueue()->completed() : 0;
  for (; !batches_.empty() && batches_.front().end <= completed; batches_.pop_front()) {
    for (uint64_t gpus = batches_.front().gpusReadInto; gpus != 0; gpus &= gpus - 1) {
      requireGpu().flushNicWrites(std::countr_zero(gpus));
    }
  }
  return batches_.empty() ? kNone : batches_.front().first;
}

void Poster::stop() {
  backlog_.clear();
  for (const Rail& rail : rails_) {
    if (rail.queue) rail.queue->halt();
  }
}

}  // namespace weft::detail::ib
