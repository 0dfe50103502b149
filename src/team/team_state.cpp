#include "team/team_state.hpp"

#include "bootstrap/collectives.hpp"
#include "bootstrap/recent_faults.hpp"
#include "core/state.hpp"
#include "diagnostics/status/reporter.hpp"
#include "platform/work_lifetime.hpp"

namespace weft::detail {

Fault failureToJoin(const Mesh& mesh, const std::exception& error) {
  return {ErrorCode::RemoteError,
          text("{} could not join the team: {}", mesh.names().of(mesh.rank()), messageOf(error)), mesh.rank()};
}

std::shared_ptr<TeamState> TeamState::form(const TeamLinks& links, const Mesh* origin, const TeamOptions& options,
                                           std::vector<int> formerRanks, const TeamInfo* parent) {
  links.mesh().deferTo(origin);
  const std::shared_ptr<void> deferring(nullptr, [&](void*) { links.mesh().deferTo(nullptr); });
  // A peer that has met a fault drops its memory, which can make this rank fail before it has heard why.
  const auto throwEarlierFault = [&] {
    Deadline(std::chrono::milliseconds(100)).poll([&] { return links.mesh().fault().has_value(); });
    links.mesh().check();
  };
  try {
    const TeamInfo teamInfo = TeamInfo::take(*links.bootstrap, options, parent);
    links.mesh().setTimeout(std::max(teamInfo.timeout, links.mesh().deadline().limit()));
    return std::make_shared<TeamState>(links, teamInfo, options, std::move(formerRanks));
  } catch (const Error& error) {
    // All ranks find the same misuse.
    const bool isMisuse = error.getErrorCode() == ErrorCode::InvalidUsage;
    if (isMisuse) {
      throwEarlierFault();
    } else {
      links.mesh().cancel(Fault::of(error));
    }
    throw;
  } catch (const std::exception& error) {
    throwEarlierFault();
    links.mesh().cancel(failureToJoin(links.mesh(), error));
    throw;
  }
}

TeamState::TeamState(TeamLinks links, const TeamInfo& teamInfo, const TeamOptions& options,
                     std::vector<int> formerRanks)
    : links_(std::move(links)),
      teamInfo_(teamInfo),
      options_(options),
      formerRanks_(std::move(formerRanks)),
      observer_(Observer::open(headingOf(*links_.membership, isGpu(teamInfo.device)), teamInfo.rank, names(),
                               teamInfo.timeout)),
      domain_(std::make_shared<FaultDomain>(
          DomainOptions{.ownName = names().of(teamInfo.rank),
                        .timeout = limitOf(options),
                        .describeCall = describeSignature,
                        .rank = teamInfo.rank,
                        .waitsForLateRanks = options.waitsForLateRanks,
                        .names = names(),
                        .isTimeoutSetting = options.timeout.count() == 0,
                        .hostWaits = [list = links_.mesh().waitList()] { return list->read(); },
                        .describeHeapCall = describeHeapCall})),
      communicator_(makeCommunicator(links_.bootstrap, domain_)),
      island_(teamInfo_, communicator_),
      networkProxy_(island_.topology().islands() > 1
                        ? std::make_shared<NetworkProxy>(teamInfo_, island_.topology(), communicator_, domain_)
                        : nullptr),
      reader_(isGpu(teamInfo.device) ? nullptr
                                     : std::make_unique<PeerReader>(*links_.bootstrap, island_.members(), *domain_)),
      executor_(isGpu(teamInfo.device) ? makeGpuExecutor(view(), teamInfo_, *domain_)
                                       : std::make_unique<CpuExecutor>()),
      calls_({teamInfo_, island_, networkProxy_.get(), reader_.get(), *executor_, windows_, *domain_}, observer_.get()),
      reporter_(
          *links_.membership, *domain_, calls_.journal(), [this] { return !calls_.isIdle(); }, isGpu(teamInfo.device)) {
  if (options.waitsForLateRanks)
    waitMonitor_.emplace(*links_.membership, links_.mesh(), *domain_, calls_.journal(), teamInfo.device);
  if (isGpu(teamInfo.device)) unpinGuard_.emplace(*executor_, links_.membership->teamId(), teamInfo.ranksInProcess);
  confirm();  // No kernel may start while a rank on its GPU is still loading them.
  bootstrapMember_.emplace(domain_, teamInfo.device, "the bootstrap", [this](const Fault& fault) {
    links_.mesh().interrupt(fault);
    if (observer_) observer_->noteFault(fault);  // Last, since a disk may be slow.
  });
  spreadRecentFault(*EventLoop::shared(), {});  // This process has gone on from any fault that it had.
}

TeamState::~TeamState() {
  if (finishCalls()) return;
  island_.abandon();
  abandon(networkProxy_);
  abandon(executor_->keptMemory());
}

bool TeamState::finishCalls() {
  releaseStreams();
  if (hasFinished_) return *hasFinished_;
  calls_.finishCpuCalls();
  hasFinished_ = executor_->finishLaunches() && executor_->finishReplays();
  if (networkProxy_) networkProxy_->flush();
  return *hasFinished_;
}

void TeamState::abort() {
  domain_->abort("the team");
  releaseStreams();
  interrupter_.interrupt({ErrorCode::Aborted, text("{} aborted the team", domain_->options().ownName)});
}

void TeamState::setTimeout(std::chrono::milliseconds limit) {
  if (limit.count() <= 0) throwInvalid("a time limit must be positive, not {} ms", limit.count());
  if (options_.waitsForLateRanks) throwInvalid("a team that waits for late ranks keeps its time limit");
  domain_->setTimeout(bounded(limit));
  links_.mesh().setTimeout(bounded(limit));
}

TeamOptions TeamState::optionsForChild() const {
  TeamOptions options = options_;
  if (!options.name.empty()) options.name = names().team();  // The caller's string may be gone.
  if (domain_->timeout() != domain_->options().timeout)
    options.timeout = std::chrono::ceil<std::chrono::milliseconds>(domain_->timeout());
  return options;
}

void TeamState::abortUnlessIdle() {
  // The idle check goes through the GPU, where it may be queued behind the very kernel that the abort has to end.
  static constexpr std::chrono::milliseconds kLimit{250};
  links_.mesh().closeQuickly();
  std::future<bool> idle;
  try {
    idle = std::async(std::launch::async, [this] {
      if (!isIdle()) return false;
      executor_->stopReplays();  // A graph may be between two calls.
      return isIdle() && Deadline(kLimit / 2).poll([this] { return !networkProxy_ || !networkProxy_->hasBacklog(); });
    });
    if (idle.wait_for(kLimit) == std::future_status::ready && idle.get()) return;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a GPU that has failed is a reason to abort
  }
  abort();
}

void TeamState::awaitIdle() {
  // The calls have their own time limit. One that fails still writes its output, and may then hold its stream.
  Deadline(kForever).poll([this] {
    const bool idle = isIdle();
    if (idle || (teamInfo_.holdsStreamOnFault && isGpu(teamInfo_.device))) check();
    return idle;
  });
}

void TeamState::synchronize() {
  awaitIdle();
  if (networkProxy_) networkProxy_->flush();
  check();
}

void TeamState::confirm() {
  try {
    links_.bootstrap->barrier();
  } catch (const Error& error) {
    domain_->raise(links_.mesh().fault().value_or(Fault::of(error)));  // Other ranks may have passed the barrier.
    throw;
  }
}

void TeamState::cancel(const Fault& fault) {
  links_.mesh().cancel(fault);
  domain_->raise(fault);
}

void TeamState::beginShrinking() {
  calls_.refuseInBatch("shrink");
  if (std::exchange(isShrunk_, true)) throwInvalid("a team can be shrunk only once; shrink the one that it gave");
  releaseStreams();
}

TeamBuffer TeamState::allocate(size_t bytes) {
  return openWindow(bytes, true, [&] {
    const Buffer buffer(teamInfo_.device, std::max<size_t>(bytes, 1));  // The registration keeps it.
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
  calls_.beginHostCollective(Collective::RegisterBuffer);
  // Where the scratch is in host memory, a rank maps only its own part, and the buffer counts as a plain one.
  const bool isShared = !island_.isInHostMemory();
  std::vector<RegisteredMemory> parts = Window::exchange(
      *links_.bootstrap, isShared ? island_.members() : std::vector{teamInfo_.rank}, teamInfo_.device, prepare);
  const auto window = std::make_shared<const Window>(windows_.nextId(), isShared ? view().rank : 0, teamInfo_.device,
                                                     bytes, std::move(parts), isShared, executor_);
  windows_.add(window, allocated);
  return TeamBuffer(window);
}

void TeamState::suspend() {
  calls_.refuseInBatch("suspend");
  calls_.refuseIfSuspended();
  awaitIdle();
  calls_.beginHostCollective(Collective::Suspend);
  confirm();  // The peers' kernels use this rank's scratch too.

  std::optional<Suspension> saved;
  const std::vector<Buffer> own = executor_->suspendable();
  onAllRanks(*links_.bootstrap, "save its GPU memory", [&] {
    saved.emplace(own, own.empty() ? std::vector<RegisteredMemory>() : island_.peersScratch(), teamInfo_.device);
  });
  executor_->setSuspended(true);
  calls_.setSuspended(true);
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
  calls_.setSuspended(false);
}

size_t TeamState::suspendableBytes() const {
  size_t bytes = 0;
  for (const Buffer& buffer : executor_->suspendable()) bytes += buffer.size();
  return bytes;
}

}  // namespace weft::detail
