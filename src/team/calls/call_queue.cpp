#include "team/calls/call_queue.hpp"

#include "diagnostics/trace/observer.hpp"

namespace weft::detail {

CallQueue::CallQueue(const TeamInfo& teamInfo, Dispatcher& dispatcher, Executor& executor, const WindowIndex& windows,
                     FaultDomain& domain, Observer* observer)
    : rank_(teamInfo.rank),
      ranks_(teamInfo.ranks()),
      dispatcher_(dispatcher),
      executor_(executor),
      domain_(domain),
      observer_(observer),
      checker_(rank_, ranks_, executor, windows) {}

template <class Check>
void CallQueue::addCollective(Check check) {
  try {
    batch_.add(check());
  } catch (...) {
    rejections_.add(1);
    throw;
  }
  startUnlessInBatch();
}

void CallQueue::call(const TeamCall& call) {
  addCollective([&] { return Batch::Entry{checker_.check(call, rejections_.count()), {}}; });
}

void CallQueue::allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                          const std::vector<ElementRange>& received, DataType type, Stream stream) {
  addCollective([&] { return checkAllToAllV(in, sent, out, received, type, stream); });
}

Batch::Entry CallQueue::checkAllToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                                       const std::vector<ElementRange>& received, DataType type, Stream stream) const {
  const uint64_t rejected = rejections_.count();
  if (std::ssize(sent) != ranks_ || std::ssize(received) != ranks_) {
    throwInvalid("allToAllV needs {} ranges in each list, one for each rank, not {} and {}", ranks_, sent.size(),
                 received.size());
  }
  Batch::Entry entry{checker_.check({.collective = Collective::Barrier, .type = type, .stream = stream}, rejected), {}};
  entry.call.signature = signatureOf(Collective::AllToAllV, 0, type, {}, rejected);
  const auto startOf = [&](const void* buffer, const ElementRange& range) {
    if (range.offset >> countBits(Collective::AllToAllV) != 0)
      throwInvalid("an offset of {} is out of range", range.offset);
    return buffer != nullptr ? const_cast<char*>(static_cast<const char*>(buffer)) + range.offset * sizeOf(type)
                             : nullptr;
  };
  for (int peer = 0; peer < ranks_; ++peer) {
    for (const TeamCall& each :
         {TeamCall{Collective::Send, startOf(in, sent[peer]), nullptr, sent[peer].count, type, {}, peer, stream},
          TeamCall{
              Collective::Recv, nullptr, startOf(out, received[peer]), received[peer].count, type, {}, peer, stream}}) {
      entry.messages.add(checker_.check(each, 0), Collective::AllToAllV, Collective::AllToAllV);
    }
  }
  entry.messages.checkOwn(rank_);
  entry.messages.checkDisjoint();
  return entry;
}

void CallQueue::addMessage(const TeamCall& call) {
  batch_.messages().add(checker_.check(call, 0), Collective::Send, call.collective);
}

void CallQueue::transfer(const TeamCall& call) {
  batch([&] { addMessage(call); });
}

void CallQueue::batch(const std::function<void()>& calls) {
  const Batch::Mark mark = batch_.mark();
  ++openBatches_;
  try {
    calls();
    if (openBatches_ == 1) {
      batch_.messages().checkOwn(rank_);
      batch_.messages().checkDisjoint();
    }
  } catch (...) {
    --openBatches_;
    rejections_.add(batch_.dropSince(mark));
    throw;
  }
  --openBatches_;
  startUnlessInBatch();
}

void CallQueue::addCalls(std::span<const TeamCall> calls) {
  for (const TeamCall& call : calls) {
    if (call.isMessage()) {
      addMessage(call);
    } else {
      batch_.add({checker_.check(call, rejections_.count()), {}});
    }
  }
  batch_.messages().checkOwn(rank_);
}

void CallQueue::checkCalls(std::span<const TeamCall> calls) {
  const std::unique_ptr<Batch, void (*)(Batch*)> dropped(&batch_, [](Batch* batch) { batch->dropSince({}); });
  addCalls(calls);
  for (const TeamCall& call : calls) executor_.checkStream(call.stream);
}

void CallQueue::startCalls(std::span<const TeamCall> calls) {
  try {
    addCalls(calls);
    start();
  } catch (...) {
    batch_.dropSince({});
    throw;
  }
}

void CallQueue::startUnlessInBatch() {
  if (openBatches_ > 0) return;
  const bool hasCollectives = batch_.mark().collectives > 0;
  try {
    start();
  } catch (...) {
    rejections_.add(batch_.dropSince({}));
    throw;
  }
  if (hasCollectives) rejections_.settle();
}

void CallQueue::start() {
  refuseIfSuspended();
  const auto clear = [](std::atomic<bool>* flag) { flag->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> starting(&isStarting_);
  isStarting_.store(true, std::memory_order_relaxed);
  batch_.noteIn(journal_);
  if (observer_ != nullptr) [[unlikely]] {
    return batch_.start(dispatcher_, executor_, domain_, *observer_, journal_.collectives());
  }
  batch_.start(dispatcher_, executor_, domain_);
}

uint64_t CallQueue::beginHostCollective(Collective collective) {
  const uint64_t signature = signatureOf(collective, 0, {}, {}, 0);
  refuseInBatch(describeSignature(signature));
  refuseIfSuspended();
  domain_.check();
  journal_.addCollective(signature);
  journal_.noteThread();
  if (observer_ != nullptr) {
    const Observer::Span span = observer_->collective(signature, journal_.collectives());
    dispatcher_.meet(collective);
  } else {
    dispatcher_.meet(collective);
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
