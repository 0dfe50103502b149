#include "team/team_state.hpp"

#include "core/state.hpp"
#include "diagnostics/status/port.hpp"
#include "team/executor/peer_reader.hpp"
#include "team/setup/gather_bytes.hpp"

namespace weft::detail {

Fault failureToJoin(int rank, const std::exception& error) {
  return {ErrorCode::RemoteError, text("rank {} could not join the team: {}", rank, error.what()), rank};
}

std::shared_ptr<TeamState> TeamState::form(const TeamLinks& links, const Mesh* origin, const TeamOptions& options,
                                           std::vector<int> formerRanks, const Census* parent) {
  links.mesh().deferTo(origin);
  const std::shared_ptr<void> deferring(nullptr, [&](void*) { links.mesh().deferTo(nullptr); });
  // A peer that has met a fault drops its memory, which can make this rank fail before it has heard why.
  const auto throwEarlierFault = [&] {
    Deadline(std::chrono::milliseconds(100)).poll([&] { return links.mesh().fault().has_value(); });
    links.mesh().check();
  };
  try {
    const Census census = Census::take(*links.bootstrap, options, parent);
    links.mesh().setTimeout(std::max(census.timeout, links.mesh().deadline().limit()));
    return std::make_shared<TeamState>(links, census, options, std::move(formerRanks));
  } catch (const Error& error) {
    // All ranks find the same misuse.
    const bool isMisuse = error.getErrorCode() == ErrorCode::InvalidUsage;
    isMisuse ? throwEarlierFault() : links.mesh().callOff(Fault::of(error));
    throw;
  } catch (const std::exception& error) {
    throwEarlierFault();
    links.mesh().callOff(failureToJoin(links.mesh().rank(), error));
    throw;
  }
}

TeamState::TeamState(TeamLinks links, const Census& census, const TeamOptions& options, std::vector<int> formerRanks)
    : links_(std::move(links)),
      census_(census),
      options_(options),
      formerRanks_(std::move(formerRanks)),
      observer_(Observer::open(headingOf(*links_.council, isGpu(census.device)), census.rank, census.timeout)),
      domain_(std::make_shared<FaultDomain>(FaultDomain::Options{
          text("rank {}", census.rank), limitOf(options), describeSignature, census.rank, options.waitsForLateRanks})),
      communicator_(makeCommunicator(links_.bootstrap, domain_)),
      island_(census_, communicator_),
      relay_(island_.topology().islands() > 1
                 ? std::make_shared<Relay>(census_, island_.topology(), communicator_, domain_)
                 : nullptr),
      executor_(makeExecutor()),
      checker_(census.rank, census.ranks(), *executor_, windows_),
      dispatcher_(std::make_shared<Dispatcher>(census_, island_, relay_.get(), *executor_, windows_, *domain_)),
      reporter_(*links_.council, *domain_, journal_, isStarting_, isGpu(census.device)) {
  if (options.waitsForLateRanks)
    waitMonitor_.emplace(*links_.council, links_.mesh(), *domain_, journal_, census.device);
  confirm();  // No kernel may start while a rank on its GPU is still loading them.
  bootstrapMember_.emplace(domain_, census.device, "the bootstrap", [this](const Fault& fault) {
    links_.mesh().interrupt(fault);
    if (observer_) observer_->noteFault(fault);  // Last, since a disk may be slow.
  });
}

std::shared_ptr<Executor> TeamState::makeExecutor() {
  if (isGpu(census_.device)) return makeGpuExecutor(view(), census_, *domain_, relay_ != nullptr);
  auto reader = std::make_unique<PeerReader>(*links_.bootstrap, island_.members(), *domain_);
  readsPeers_ = reader->suits(UINT64_MAX);
  return makeCpuExecutor(view(), census_, *domain_, relay_.get(), std::move(reader));
}

TeamState::~TeamState() {
  if (finishCalls()) return;
  island_.abandon();
  abandon(relay_);
  abandon(dispatcher_);
}

bool TeamState::finishCalls() {
  releaseStreams();
  if (hasFinished_) return *hasFinished_;
  hasFinished_ = executor_->finishLaunches() && executor_->finishReplays();
  flushMessages();
  return *hasFinished_;
}

void TeamState::abort() {
  domain_->abort("the team");
  releaseStreams();
  interrupter_.interrupt({ErrorCode::Aborted, text("rank {} aborted the team", census_.rank)});
}

void TeamState::confirm() {
  try {
    links_.bootstrap->barrier();
  } catch (const Error& error) {
    domain_->raise(links_.mesh().fault().value_or(Fault::of(error)));  // Others may be past it.
    throw;
  }
}

void TeamState::callOff(const Fault& fault) {
  links_.mesh().callOff(fault);
  domain_->raise(fault);
}

void TeamState::beginShrinking() {
  if (openBatches_ > 0) throwInvalid("shrink cannot be part of a batch");
  if (std::exchange(isShrunk_, true)) throwInvalid("a team can be shrunk only once; shrink the one that it gave");
  releaseStreams();
}

template <class Check>
void TeamState::addCollective(Check check) {
  try {
    batch_.add(check());
  } catch (...) {
    rejections_.add(1);
    throw;
  }
  startUnlessInBatch();
}

void TeamState::call(const TeamCall& call) {
  addCollective([&] { return Batch::Entry{checker_.check(call, rejections_.count()), {}}; });
}

void TeamState::allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                          const std::vector<ElementRange>& received, DataType type, Stream stream) {
  addCollective([&] { return checkAllToAllV(in, sent, out, received, type, stream); });
}

Batch::Entry TeamState::checkAllToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                                       const std::vector<ElementRange>& received, DataType type, Stream stream) const {
  const uint64_t rejected = rejections_.count();
  if (std::ssize(sent) != census_.ranks() || std::ssize(received) != census_.ranks()) {
    throwInvalid("allToAllV needs {} ranges in each list, one for each rank, not {} and {}", census_.ranks(),
                 sent.size(), received.size());
  }
  Batch::Entry entry{checker_.check({.collective = Collective::Barrier, .type = type, .stream = stream}, rejected), {}};
  entry.call.signature = signatureOf(Collective::AllToAllV, 0, type, {}, rejected);
  const auto startOf = [&](const void* buffer, const ElementRange& range) {
    if (range.offset >> countBits(Collective::AllToAllV) != 0)
      throwInvalid("an offset of {} is out of range", range.offset);
    return buffer != nullptr ? const_cast<char*>(static_cast<const char*>(buffer)) + range.offset * sizeOf(type)
                             : nullptr;
  };
  for (int peer = 0; peer < census_.ranks(); ++peer) {
    for (const TeamCall& each :
         {TeamCall{Collective::Send, startOf(in, sent[peer]), nullptr, sent[peer].count, type, {}, peer, stream},
          TeamCall{
              Collective::Recv, nullptr, startOf(out, received[peer]), received[peer].count, type, {}, peer, stream}}) {
      entry.messages.add(checker_.check(each, 0), Collective::AllToAllV, Collective::AllToAllV);
    }
  }
  entry.messages.checkOwn(census_.rank);
  entry.messages.checkDisjoint();
  return entry;
}

void TeamState::addMessage(const TeamCall& call) {
  batch_.messages().add(checker_.check(call, 0), Collective::Send, call.collective);
}

void TeamState::transfer(const TeamCall& call) {
  batch([&] { addMessage(call); });
}

void TeamState::batch(const std::function<void()>& calls) {
  const Batch::Mark mark = batch_.mark();
  ++openBatches_;
  try {
    calls();
    if (openBatches_ == 1) batch_.messages().checkOwn(census_.rank), batch_.messages().checkDisjoint();
  } catch (...) {
    --openBatches_;
    rejections_.add(batch_.dropSince(mark));
    throw;
  }
  --openBatches_;
  startUnlessInBatch();
}

void TeamState::addCalls(std::span<const TeamCall> calls) {
  for (const TeamCall& call : calls) {
    call.isMessage() ? addMessage(call) : batch_.add({checker_.check(call, rejections_.count()), {}});
  }
  batch_.messages().checkOwn(census_.rank);
}

void TeamState::checkCalls(std::span<const TeamCall> calls) {
  const std::unique_ptr<Batch, void (*)(Batch*)> dropped(&batch_, [](Batch* batch) { batch->dropSince({}); });
  addCalls(calls);
  for (const TeamCall& call : calls) executor_->checkStream(call.stream);
}

void TeamState::startCalls(std::span<const TeamCall> calls) {
  try {
    addCalls(calls);
    start();
  } catch (...) {
    batch_.dropSince({});
    throw;
  }
}

void TeamState::startUnlessInBatch() {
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

void TeamState::start() {
  refuseIfSuspended();
  const auto clear = [](std::atomic<bool>* flag) { flag->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> starting(&isStarting_);
  isStarting_.store(true, std::memory_order_relaxed);
  batch_.noteIn(journal_);
  if (observer_) [[unlikely]] {
    return batch_.start(*dispatcher_, *executor_, *domain_, *observer_, journal_.collectives());
  }
  batch_.start(*dispatcher_, *executor_, *domain_);
}

uint64_t TeamState::meet(Collective collective) {
  const uint64_t signature = signatureOf(collective, 0, {}, {}, 0);
  if (openBatches_ > 0) throwInvalid("{} cannot be part of a batch", describeSignature(signature));
  refuseIfSuspended();
  check();
  journal_.addCollective(signature);
  journal_.noteThread();
  if (observer_) {
    const Observer::Span span = observer_->collective(signature, journal_.collectives());
    dispatcher_->meet(collective);
  } else {
    dispatcher_->meet(collective);
  }
  return ++meetings_;
}

TeamBuffer TeamState::allocate(size_t bytes) {
  return openWindow(bytes, true, [&] {
    const Buffer buffer(census_.device, std::max<size_t>(bytes, 1));  // The registration keeps it.
    return communicator_.registerMemory(buffer.data(), buffer.size(), Transport::Auto);
  });
}

TeamBuffer TeamState::registerBuffer(void* pointer, size_t bytes) {
  return openWindow(bytes, false, [&] {
    if (pointer != nullptr && bytes > 0) executor_->checkBuffer(pointer, bytes, "the buffer", nullptr);
    return communicator_.registerMemory(pointer, bytes, Transport::Auto);
  });
}

TeamBuffer TeamState::openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare) {
  meet(Collective::RegisterBuffer);
  const auto window = std::make_shared<const Window>(
      windows_.nextId(), view().rank, census_.device, bytes,
      Window::exchange(*links_.bootstrap, island_.members(), census_.device, prepare), executor_);
  windows_.add(window, allocated);
  return TeamBuffer(window);
}

void TeamState::refuseIfSuspended() const {
  if (suspension_) throwInvalid("the team is suspended");
}

void TeamState::suspend() {
  if (openBatches_ > 0) throwInvalid("suspend cannot be part of a batch");
  refuseIfSuspended();
  Deadline(kForever).poll([this] {  // The calls have their own time limit.
    const bool idle = isIdle();
    check();
    return idle;
  });
  meet(Collective::Suspend);
  confirm();  // The peers' kernels use this rank's scratch too.

  std::optional<Suspension> saved;
  const std::vector<Buffer> own = executor_->suspendable();
  onAllRanks(*links_.bootstrap, "save its GPU memory", [&] {
    saved.emplace(own, own.empty() ? std::vector<RegisteredMemory>() : island_.peersScratch(), census_.device);
  });
  executor_->setSuspended(true);
  suspension_.emplace(std::move(*saved));  // NOLINT(bugprone-unchecked-optional-access)
  onAllRanks(*links_.bootstrap, "free its GPU memory", [this] { suspension_->free(); });
}

void TeamState::resume() {
  if (!suspension_) throwInvalid("the team is not suspended");
  check();
  onAllRanks(*links_.bootstrap, "get its GPU memory back", [this] { suspension_->restoreOwn(); });
  onAllRanks(*links_.bootstrap, "map its peers' memory again", [this] { suspension_->remapPeers(); });
  suspension_.reset();
  executor_->setSuspended(false);
}

size_t TeamState::suspendableBytes() const {
  size_t bytes = 0;
  for (const Buffer& buffer : executor_->suspendable()) bytes += buffer.size();
  return bytes;
}

}  // namespace weft::detail
