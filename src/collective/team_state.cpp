#include "collective/team_state.hpp"

#include "bootstrap/mesh.hpp"
#include "collective/peer_reader.hpp"
#include "core/state.hpp"

namespace weft::detail {

namespace {

std::shared_ptr<TcpBootstrap> meetUnder(const UniqueId& id, int rank, int ranks) {
  auto bootstrap = std::make_shared<TcpBootstrap>(rank, ranks);
  bootstrap->initialize(id);
  return bootstrap;
}

}  // namespace

TeamState::TeamState(const Census& census, const TeamOptions& options)
    : census_(census),
      options_(options),
      domain_(std::make_shared<FaultDomain>(
          FaultDomain::Options{text("rank {}", census.rank), census.timeout, describeSignature})),
      bootstrap_(meetUnder(census.meeting, census.rank, census.ranks())),
      communicator_(makeCommunicator(bootstrap_, domain_)),
      island_(census_, communicator_),
      relay_(island_.topology().islands() > 1
                 ? std::make_shared<Relay>(census_, island_.topology(), communicator_, domain_)
                 : nullptr),
      executor_(isGpu(census.device)
                    ? makeGpuExecutor(view(), census, *domain_, relay_ != nullptr)
                    : makeCpuExecutor(view(), census, *domain_, relay_.get(),
                                      std::make_unique<PeerReader>(*bootstrap_, island_.members(), *domain_))),
      checker_(census.rank, census.ranks(), *executor_, windows_),
      dispatcher_(std::make_shared<Dispatcher>(census_, island_, relay_.get(), *executor_, windows_, *domain_)) {
  bootstrap_->barrier();  // No kernel may start while a rank on its GPU is still loading them.
  interrupter_.emplace(domain_, census.device, "the bootstrap",
                       [&mesh = meshOf(*bootstrap_)](const Fault& fault) { mesh.interrupt(fault); });
}

TeamState::~TeamState() {
  if (finishCalls()) return;
  island_.abandon();
  abandon(relay_);
  abandon(dispatcher_);
}

bool TeamState::finishCalls() {
  if (!hasFinished_) hasFinished_ = executor_->finishLaunches() && executor_->finishReplays();
  return *hasFinished_;
}

void TeamState::abort() { domain_->raise({ErrorCode::Aborted, text("rank {} aborted the team", census_.rank)}); }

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

void TeamState::startCalls(std::span<const TeamCall> calls) {
  try {
    for (const TeamCall& call : calls) {
      call.isMessage() ? addMessage(call) : batch_.add({checker_.check(call, rejections_.count()), {}});
    }
    batch_.messages().checkOwn(census_.rank);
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
  const auto clear = [](std::atomic<bool>* flag) { flag->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(clear)> starting(&isStarting_);
  isStarting_.store(true, std::memory_order_relaxed);
  batch_.start(*dispatcher_, *executor_, *domain_);
}

void TeamState::meet(Collective collective) {
  if (openBatches_ > 0)
    throwInvalid("{} cannot be part of a batch", describeSignature(signatureOf(collective, 0, {}, {}, 0)));
  check();
  dispatcher_->meet(collective);
}

TeamBuffer TeamState::allocate(size_t bytes) {
  return openWindow(bytes, true, [&] {
    const Buffer buffer(census_.device, std::max<size_t>(bytes, 1));  // The registration keeps it.
    return communicator_.registerMemory(buffer.data(), buffer.size(), Transport::Auto);
  });
}

TeamBuffer TeamState::registerBuffer(void* pointer, size_t bytes) {
  return openWindow(bytes, false, [&] {
    if (pointer != nullptr && bytes > 0) executor_->checkBuffer(pointer, bytes, "the buffer");
    return communicator_.registerMemory(pointer, bytes, Transport::Auto);
  });
}

TeamBuffer TeamState::openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare) {
  meet(Collective::RegisterBuffer);
  const auto window = std::make_shared<const Window>(
      windows_.nextId(), view().rank, census_.device, bytes,
      Window::exchange(*bootstrap_, island_.members(), census_.device, prepare), executor_);
  windows_.add(window, allocated);
  return TeamBuffer(window);
}

std::shared_ptr<Bootstrap> TeamState::split(int color, int key) {
  meet(Collective::Split);
  std::vector<std::array<int, 3>> choices(census_.ranks());
  choices[census_.rank] = {color, key, census_.rank};
  const std::array<int, 3> own = choices[census_.rank];
  bootstrap_->allGather(choices.data(), sizeof own);
  std::erase_if(choices, [&](const auto& each) { return each[0] != color; });
  std::ranges::sort(choices);

  const int first = choices.front()[2];
  const bool spansHosts =
      std::ranges::any_of(choices, [&](const auto& each) { return census_.hosts[each[2]] != census_.hosts[first]; });
  const UniqueId id = shareMeetings(*bootstrap_, color >= 0 && first == census_.rank, spansHosts)[first];
  if (color < 0) return nullptr;
  return meetUnder(id, static_cast<int>(std::ranges::find(choices, own) - choices.begin()),
                   static_cast<int>(choices.size()));
}

}  // namespace weft::detail
