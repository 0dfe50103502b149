#include "team/calls/batch.hpp"

#include "diagnostics/trace/observer.hpp"

namespace weft::detail {

namespace {

/// Stands in for an `Observer`, and compiles to nothing.
struct NoObserver {
  struct Span {};
  static Span collective(uint64_t /*signature*/, uint64_t /*number*/, std::span<const Transfer> /*parts*/) {
    return {};
  }
  static Span messages(std::span<const Transfer> /*transfers*/) { return {}; }
};

/// One stream takes the kernel, between what the others have and what they get later.
void startMessages(Batch::Messages& messages, PipeKind kind, Dispatcher& dispatcher, Executor& executor) {
  if (messages.transfers.empty()) return;
  const Stream chosen = messages.streams.front();
  std::set<Stream> others;
  std::ranges::remove_copy(messages.streams, std::inserter(others, others.end()), chosen);
  for (const Stream other : others) executor.order(other, chosen);
  dispatcher.transfer(messages.transfers, kind, chosen);
  for (const Stream other : others) executor.order(chosen, other);
}

}  // namespace

void Batch::Messages::add(const CheckedCall& call, Collective sentAs, Collective calledAs) {
  const Task& task = call.task;
  const bool sends = task.collective == Collective::Send;
  const auto signatureAs = [&](Collective kind) {
    return signatureOf(kind, task.bytes / sizeOf(call.type), call.type, {}, 0);
  };
  transfers.push_back({task.root, sends, sends ? const_cast<char*>(task.in) : task.out, task.bytes, nullptr,
                       signatureAs(sentAs), signatureAs(calledAs)});
  streams.push_back(call.stream);
}

void Batch::Messages::checkOwn(int rank) const {
  std::array<std::vector<const Transfer*>, 2> own;
  for (const Transfer& each : transfers) {
    if (each.peer == rank) own[each.sends ? 0 : 1].push_back(&each);
  }
  const auto& [sends, receives] = own;
  if (sends.size() != receives.size()) {
    throwInvalid("rank {} sends {} times to itself and receives {} times; these must pair up within one batch", rank,
                 sends.size(), receives.size());
  }
  for (size_t index = 0; index < sends.size(); ++index) {
    if (sends[index]->signature == receives[index]->signature) continue;
    throwInvalid("rank {} made different calls with itself: {} and {}", rank, describeSignature(sends[index]->ownCall),
                 describeSignature(receives[index]->ownCall));
  }
}

void Batch::Messages::checkDisjoint() const {
  if (transfers.size() < 2) return;
  std::vector<Transfer> sorted = transfers;
  std::erase_if(sorted, [](const Transfer& each) { return each.bytes == 0; });
  std::ranges::sort(sorted, std::less<>(), &Transfer::data);
  uintptr_t usedUpTo = 0;
  uintptr_t writtenUpTo = 0;
  for (const Transfer& each : sorted) {
    if (addressOf(each.data) < (each.sends ? writtenUpTo : usedUpTo)) {
      throwInvalid("the range for rank {} overlaps another, and one of them is received into", each.peer);
    }
    usedUpTo = std::max(usedUpTo, addressOf(each.data) + each.bytes);
    if (!each.sends) writtenUpTo = usedUpTo;
  }
}

size_t Batch::dropSince(Mark mark) {
  const size_t dropped = collectives_.size() - mark.collectives;
  collectives_.resize(mark.collectives);
  messages_.transfers.resize(mark.transfers);
  messages_.streams.resize(mark.transfers);
  return dropped;
}

void Batch::noteIn(Journal& journal) const {
  for (const Entry& entry : collectives_) journal.addCollective(entry.call.signature);
  for (const Transfer& each : messages_.transfers) journal.addMessage(each.ownCall, each.peer);
  journal.noteThread();
  if (!collectives_.empty()) journal.noteStream(collectives_.back().call.stream);
  if (!messages_.streams.empty()) journal.noteStream(messages_.streams.back());
}

void Batch::start(Dispatcher& dispatcher, Executor& executor, FaultDomain& domain) {
  NoObserver nobody;
  startBefore(nobody, 0, dispatcher, executor, domain);
}

void Batch::start(Dispatcher& dispatcher, Executor& executor, FaultDomain& domain, Observer& observer,
                  uint64_t lastNumber) {
  startBefore(observer, lastNumber, dispatcher, executor, domain);
}

template <class Audience>
void Batch::startBefore(Audience& audience, uint64_t lastNumber, Dispatcher& dispatcher, Executor& executor,
                        FaultDomain& domain) {
  const uint64_t stepsBefore = dispatcher.stepsStarted();
  uint64_t number = lastNumber - collectives_.size();
  try {
    for (Entry& entry : collectives_) {
      [[maybe_unused]] const auto span = audience.collective(entry.call.signature, ++number, entry.messages.transfers);
      dispatcher.run(entry.call);
      startMessages(entry.messages, PipeKind::Collective, dispatcher, executor);
    }
    [[maybe_unused]] const auto span = audience.messages(messages_.transfers);
    startMessages(messages_, PipeKind::Message, dispatcher, executor);
  } catch (const std::exception& error) {
    if (dispatcher.stepsStarted() != stepsBefore) {
      domain.raise({ErrorCode::SystemError,
                    text("{} could start only a part of a call: {}", domain.options().ownName, error.what())});
    }
    throw;
  }
  dropSince({});
  if (dispatcher.hasFailed()) domain.check();
}

}  // namespace weft::detail
