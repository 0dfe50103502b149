#include "team/calls/batch.hpp"

#include "algorithms/rms_norm/rms_norm.hpp"
#include "algorithms/signature.hpp"
#include "diagnostics/trace/observer.hpp"

namespace weft::detail {

namespace {

void poisonOutputs(TeamLauncher& launcher, const CheckedCall& call, const Transfers& transfers) {
  // Also without an output, so that the stream is held.
  if (call.collective != Collective::Send) launcher.poison(call.out, call.outBytes, call.stream);
  if (call.collective == Collective::AllReduceRmsNorm) {
    const NormArguments arguments = normArgumentsOf(call);
    for (const auto& [data, bytes] : arguments.otherOutputs) {
      if (bytes > 0) launcher.poison(data, bytes, call.stream);
    }
  }
  for (const Transfer& each : transfers.list) {
    if (!each.sends) launcher.poison(each.data, each.bytes, call.stream);
  }
}

void runAndPoison(TeamLauncher& launcher, Algorithm& algorithm, const CheckedCall& call, const Transfers& transfers) {
  launcher.run(algorithm, call);
  if (launcher.hasFailed()) poisonOutputs(launcher, call, transfers);
}

/// One stream takes the kernel, between what the others have and what they get later.
void startMessages(const Batch::Messages& messages, TeamLauncher& launcher, const TeamParts& team) {
  const CheckedCall call{
      .collective = Collective::Send, .stream = messages.streams.front(), .arguments = &messages.transfers};
  std::set<Stream> others;
  std::ranges::remove_copy(messages.streams, std::inserter(others, others.end()), call.stream);
  for (const Stream other : others) team.executor.order(other, call.stream);
  runAndPoison(launcher, team.info.algorithms->choose(launcher.shape(), call), call, messages.transfers);
  for (const Stream other : others) team.executor.order(call.stream, other);
}

}  // namespace

void Batch::Messages::add(const CheckedCall& call, Collective sentAs, Collective calledAs) {
  const bool sends = call.collective == Collective::Send;
  const auto signatureAs = [&](Collective kind) {
    return signatureOf(kind, call.bytes / sizeOf(call.type), call.type, {}, 0);
  };
  transfers.list.push_back({call.root, sends, sends ? const_cast<char*>(call.in) : call.out, call.bytes, nullptr,
                            signatureAs(sentAs), signatureAs(calledAs)});
  streams.push_back(call.stream);
}

void Batch::Messages::checkOwn(int rank) const {
  if (std::ranges::count(transfers.list, rank, &Transfer::peer) == 0) return;
  std::array<std::vector<const Transfer*>, 2> own;
  for (const Transfer& each : transfers.list) {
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
  const std::vector<Transfer>& list = transfers.list;
  // The usual pair needs no sorted copy.
  if (list.size() < 2 || (list.size() == 2 && !overlap(list[0].data, list[0].bytes, list[1].data, list[1].bytes)))
    return;
  std::vector<Transfer> sorted = list;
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
  messages_.transfers.list.resize(mark.transfers);
  messages_.streams.resize(mark.transfers);
  return dropped;
}

void Batch::noteIn(Journal& journal) const {
  for (const Entry& entry : collectives_) journal.addCollective(entry.call.signature);
  for (const Transfer& each : messages_.transfers.list) journal.addMessage(each.ownCall, each.peer);
  journal.noteThread();
  if (!collectives_.empty()) journal.noteStream(collectives_.back().call.stream);
  if (!messages_.streams.empty()) journal.noteStream(messages_.streams.back());
}

Stream Batch::lastStream() const {
  if (!messages_.streams.empty()) return messages_.streams.front();
  return collectives_.empty() ? nullptr : collectives_.back().call.stream;
}

void Batch::listQueues(std::vector<int>& queues) const {
  queues.clear();
  if (!collectives_.empty() || messages_.streams.size() != 1) queues.push_back(kTeamQueue);
  for (const Transfer& each : messages_.transfers.list) queues.push_back(kTeamQueue + 1 + 2 * each.peer + each.sends);
  std::ranges::sort(queues);
  queues.erase(std::ranges::unique(queues).begin(), queues.end());
}

void Batch::start(const TeamParts& team, QueueList queues, Observer* observer, uint64_t lastNumber, bool canReject) {
  TeamLauncher launcher(team);
  uint64_t number = lastNumber - collectives_.size();
  for (Entry& entry : collectives_) {
    if (entry.norm) entry.call.arguments = &*entry.norm;
  }
  try {
    for (auto& [call, algorithm, messages, norm] : collectives_) {
      Observer::Span span;
      if (observer != nullptr) [[unlikely]] {
        observer->showCollective(span, call.signature, ++number, algorithm->traits().name, messages.transfers.list);
      }
      if (call.collective == Collective::AllToAllV) call.arguments = &messages.transfers;
      runAndPoison(launcher, *algorithm, call, messages.transfers);
    }
    if (!messages_.streams.empty()) {
      Observer::Span span;
      if (observer != nullptr) observer->showMessages(span, messages_.transfers.list, queues.front() == kTeamQueue);
      launcher.orderIn(queues);
      startMessages(messages_, launcher, team);
    }
  } catch (const std::exception& error) {
    if (canReject && !launcher.hasLaunched()) throw;
    team.domain.raise({ErrorCode::SystemError,
                       text("{} could not start all of a call: {}", team.domain.options().ownName, messageOf(error))});
    if (!team.info.shape.onGpu) {  // A GPU that has refused one launch may refuse the next.
      for (const Entry& entry : collectives_) poisonOutputs(launcher, entry.call, entry.messages.transfers);
      poisonOutputs(launcher, {.collective = Collective::Send}, messages_.transfers);
    }
    throw;
  }
  dropSince({});
  if (launcher.hasFailed()) team.domain.check();
}

}  // namespace weft::detail
