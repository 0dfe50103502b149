#include "team/calls/call_queue.hpp"

#include "diagnostics/trace/observer.hpp"
#include "platform/work_lifetime.hpp"
#include "team/calls/arguments.hpp"

namespace weft::detail {

namespace {

TeamRequest requestOf(std::function<bool()> poll) {
  return TeamRequest(std::make_shared<const std::function<bool()>>(std::move(poll)));
}

}  // namespace

CallQueue::CallQueue(const TeamParts& team, Observer* observer) : team_(team), observer_(observer) {
  team.executor.keepPastEnd(team.island.scratch());
  team.executor.keepPinnedPastEnd(team.island.hostScratch());
  TeamLauncher launcher(team_);
  team.info.algorithms->prepare(launcher);
}

TeamRequest CallQueue::submit(std::span<const TeamCall> calls, SubmitOptions options) {
  if (options.isConcurrent) {
    runConcurrently(calls);
    return {};
  }
  const Batch::Mark mark = batch_.mark();
  try {
    if (options.isAsync) refuseInBatch("an asynchronous submit");
    for (const TeamCall& call : calls) add(batch_, call, false);
    return start(options.isAsync);
  } catch (...) {
    batch_.dropSince(mark);
    if (options.countsRejection) rejections_.add(std::ranges::count(calls, false, &TeamCall::isMessage));
    throw;
  }
}

void CallQueue::runConcurrently(std::span<const TeamCall> calls) {
  if (team_.info.shape.onGpu || !team_.info.hasIndependentMessages || calls.size() != 1 || !calls.front().isMessage()) {
    throwInvalid("only one send or receive can be concurrent, in a CPU team with independent messages");
  }
  Batch batch;
  add(batch, calls.front(), false);
  batch.messages().checkOwn(team_.info.rank);
  std::vector<int> queues;
  batch.listQueues(queues);
  noteInJournal(batch);
  ++concurrentCalls_;
  const auto leave = [](std::atomic<int>* count) { --*count; };
  const std::unique_ptr<std::atomic<int>, decltype(leave)> running(&concurrentCalls_);
  batch.start(team_, queues, observer_, 0, true);
}

void CallQueue::noteInJournal(const Batch& batch) {
  std::unique_lock lock(journalMutex_, std::defer_lock);
  if (team_.info.hasIndependentMessages) lock.lock();
  batch.noteIn(journal_);
}

void CallQueue::validate(std::span<const TeamCall> calls, bool allowsOverlap) {
  refuseIfSuspended();
  Batch batch;
  for (const TeamCall& call : calls) {
    add(batch, call, allowsOverlap);
    team_.executor.checkStream(call.stream);
  }
  batch.messages().checkOwn(team_.info.rank);
  if (!allowsOverlap) batch.messages().checkDisjoint();
}

void CallQueue::batch(const std::function<void()>& calls) {
  const Batch::Mark mark = batch_.mark();
  const int outside = openBatches_++;
  try {
    calls();
    openBatches_ = outside;
    start(false);
  } catch (...) {
    openBatches_ = outside;
    rejections_.add(batch_.dropSince(mark));
    throw;
  }
}

void CallQueue::add(Batch& batch, const TeamCall& call, bool allowsOverlap) const {
  const CheckedCall checked = checkArguments(team_, call, call.isMessage() ? 0 : rejections_.count());
  if (call.isMessage()) return batch.messages().add(checked, Collective::Send, call.collective);
  if (!allowsOverlap) checkOverlap(checked, team_.info.rank);
  Algorithm& algorithm = chooseAlgorithm(team_, team_.island.shape(), checked);
  Batch::Entry entry{checked, &algorithm,
                     call.collective == Collective::AllToAllV ? checkAllToAllV(call) : Batch::Messages()};
  if (call.collective == Collective::AllReduceRmsNorm) entry.norm = *static_cast<const RmsNorm*>(call.arguments);
  batch.add(std::move(entry));
}

Batch::Messages CallQueue::checkAllToAllV(const TeamCall& call) const {
  const int ranks = team_.info.ranks();
  const auto lengthOf = [](const std::vector<ElementRange>* list) { return list != nullptr ? std::ssize(*list) : 0; };
  if (lengthOf(call.sent) != ranks || lengthOf(call.received) != ranks) {
    throwInvalid("allToAllV needs {} ranges in each list, one for each rank, not {} and {}", ranks, lengthOf(call.sent),
                 lengthOf(call.received));
  }
  Batch::Messages messages;
  const auto addMessage = [&](Collective kind, const void* buffer, ElementRange range, int peer) {
    if (range.offset >> countBits(kind) != 0) throwInvalid("an offset of {} is out of range", range.offset);
    char* start = const_cast<char*>(static_cast<const char*>(buffer));
    if (start != nullptr) start += range.offset * sizeOf(call.type);
    const TeamCall message{kind, start, start, range.count, call.type, {}, peer, call.stream};
    messages.add(checkArguments(team_, message, 0), Collective::AllToAllV, Collective::AllToAllV);
  };
  for (int peer = 0; peer < ranks; ++peer) {
    addMessage(Collective::Send, call.in, (*call.sent)[peer], peer);
    addMessage(Collective::Recv, call.out, (*call.received)[peer], peer);
  }
  messages.checkOwn(team_.info.rank);
  messages.checkDisjoint();
  return messages;
}

TeamRequest CallQueue::start(bool isAsync) {
  if (openBatches_ > 0) return {};
  const Batch::Mark all = batch_.mark();
  if (all.transfers > 0) {
    batch_.messages().checkOwn(team_.info.rank);
    batch_.messages().checkDisjoint();
  }
  refuseIfSuspended();
  if (team_.info.hasIndependentMessages) batch_.listQueues(queues_);

  const auto clear = [](std::atomic<bool>* flag) { flag->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> starting(&isStarting_);
  isStarting_.store(true, std::memory_order_relaxed);
  noteInJournal(batch_);
  TeamRequest request;
  if (isAsync && !team_.info.shape.onGpu) {
    request = postToThread();
  } else {
    const Stream stream = batch_.lastStream();
    cpuQueues_.finish(queues_);
    batch_.start(team_, queues_, observer_, journal_.collectives(), true);
    if (isAsync && all.collectives + all.transfers > 0) request = mark(stream);
  }
  if (all.collectives > 0) rejections_.settle();
  return request;
}

TeamRequest CallQueue::mark(Stream stream) const {
  const std::function<bool()> isOver = team_.info.shape.onGpu ? markStream(stream, team_.info.device.id) : nullptr;
  if (!isOver) return {};
  return requestOf([isOver, domain = team_.domain.shared_from_this(), holds = team_.info.holdsStreamOnFault] {
    const bool wasOver = isOver();
    if (wasOver || holds) domain->check();
    return wasOver;
  });
}

TeamRequest CallQueue::postToThread() {
  auto work = [this, batch = batch_, queues = queues_, number = journal_.collectives()]() mutable {
    batch.start(team_, queues, observer_, number, false);  // The caller has gone on, so it is too late to reject.
  };
  const std::shared_future<void> done = cpuQueues_.post(queues_, std::move(work));
  batch_.dropSince({});
  return requestOf([done] {
    if (!CpuQueues::isOver(done)) return false;
    done.get();
    return true;
  });
}

uint64_t CallQueue::beginHostCollective(Collective collective) {
  const uint64_t signature = signatureOf(collective, 0, {}, {}, 0);
  refuseInBatch(describeSignature(signature));
  if (team_.info.shape.isOnlyForMessages)
    throwInvalid("the team is only for messages, and cannot make {}", describeSignature(signature));
  refuseIfSuspended();
  cpuQueues_.finish({&kTeamQueue, 1});
  team_.domain.check();
  {
    const std::scoped_lock lock(journalMutex_);
    journal_.addCollective(signature);
  }
  journal_.noteThread();
  Observer::Span span;
  if (observer_ != nullptr) observer_->showCollective(span, signature, journal_.collectives());
  team_.executor.hostBarrier(signature);
  if (!team_.info.shape.onGpu) {
    TeamLauncher launcher(team_);
    launcher.run({.collective = Collective::Barrier, .signature = signature});
    if (launcher.hasFailed() || team_.networkProxy != nullptr) team_.domain.check();
  }
  return ++hostCollectives_;
}

void CallQueue::refuseInBatch(std::string_view call) const {
  if (openBatches_ > 0) throwInvalid("{} cannot be part of a batch", call);
}

void CallQueue::refuseIfSuspended() const {
  if (isSuspended_) throwInvalid("the team is suspended");
}

}  // namespace weft::detail
