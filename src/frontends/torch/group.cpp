#include "group.hpp"

#include <ATen/ATen.h>
#include <pthread.h>

namespace weft::pytorch {

namespace {

using Clock = std::chrono::steady_clock;

/// At a group's end. A receive may be one that nobody was ever to serve.
constexpr std::chrono::seconds kTimeForReceives{5};

/// Never destroyed. A forked child starts a new one, and so never ends its parent's groups, whose threads it lacks.
struct OpenGroups {
  std::mutex mutex;
  std::map<const Group*, std::shared_ptr<Group>> groups;

  static OpenGroups& get() {
    static auto* open = new OpenGroups;
    [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { open = new OpenGroups; });
    return *open;
  }
};

/// Gives one call a time limit of its own. A shorter one becomes the team's only once it has passed, since it would
/// also end the messages that are under way.
class CallLimit final : InterruptCheck {
 public:
  CallLimit(Teams& teams, Milliseconds limit) : teams_(teams), limit_(limit) {
    if (limit > teams.timeout()) team_.setTimeout(limit);
  }
  ~CallLimit() override {
    team_.setTimeout(teams_.timeout());
  }  // NOLINT(bugprone-exception-escape): that limit is valid.

 private:
  bool isInterruptRequested() noexcept override {  // NOLINT(bugprone-exception-escape): and so is this one.
    if (Clock::now() - start_ >= std::chrono::duration<double>(limit_)) team_.setTimeout(limit_);
    poll();
    return isInterrupted();
  }

  Teams& teams_;
  Team team_ = teams_.cpu();
  const Milliseconds limit_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace

std::shared_ptr<Group> Group::open(Team cpu, const TeamOptions& options) {
  auto group = std::make_shared<Group>(std::move(cpu), options);
  const std::scoped_lock lock(OpenGroups::get().mutex);
  return OpenGroups::get().groups[group.get()] = group;
}

void Group::begin(Operation& operation) {
  teams_->requireOpen();
  operation.number = teams_->countCall();
  teams_->checkGpu();
}

WorkPointer Group::track(WorkPointer work) {
  if (batch_) batch_->add(work);
  if (!isExtended_ || !isExtended_.exchange(false)) return work;
  std::unique_lock lock(extension_->mutex);
  const Milliseconds claimed = std::exchange(extension_->unclaimed, {});
  lock.unlock();
  work->getFutureResult()->addCallback(
      [claimed, teams = teams_, extension = extension_](c10::ivalue::Future& /*result*/) {
        const std::scoped_lock again(extension->mutex);
        const Milliseconds ending = std::min(claimed, extension->active);
        extension->active -= ending;
        teams->setTimeout(teams->timeout() - ending);
      });
  return work;
}

void Group::extendTimeout(Milliseconds extra) {
  const std::scoped_lock lock(extension_->mutex);
  teams_->setTimeout(teams_->timeout() + extra);
  extension_->active += extra;
  extension_->unclaimed += extra;
  isExtended_ = true;
}

void Group::setTimeout(Milliseconds limit) {
  const std::scoped_lock lock(extension_->mutex);
  teams_->setTimeout(limit + extension_->active);
}

WorkPointer Group::runCollective(Operation operation, Job job) {
  const Tensors& tensors = operation.inputs.empty() ? operation.outputs : operation.inputs;
  if (tensors.empty() || tensors.front().is_cpu()) return runOnCpu(std::move(operation), std::move(job));
  begin(operation);
  return track(gpu_.runCollective(std::move(operation), job));
}

WorkPointer Group::runOnCpu(Operation operation, Job job) {
  begin(operation);
  const bool isAsync = operation.isAsync;
  auto work = c10::make_intrusive<Work>(teams_, std::move(operation), cpuQueue_);
  auto run = [teams = teams_.get(), timeout = work->operation().timeout, job = std::move(job)] {
    Team team = teams->cpu();
    std::optional<CallLimit> limit;
    if (timeout.count() > 0) limit.emplace(*teams, timeout);
    Calls calls(team, nullptr);
    calls.addCollective(job);
    try {
      calls.start();
    } catch (const Error&) {
      if (faultOf(team)) calls.copyBack();  // The outputs are poisoned.
      throw;
    }
    calls.copyBack();
  };
  if (cpuQueue_->isOwnThread()) {
    work->completeAfter(run);
  } else if (!isAsync && cpuQueue_->tryRun([&] { Interruptible::run(teams_.get(), {}, run); })) {
    work->complete();
    return track(work);
  } else {
    cpuQueue_->post([work, run = std::move(run)] { work->completeAfter(run); });
  }
  if (!isAsync) work->wait(kNoTimeout);
  return track(work);
}

WorkPointer Group::runMessage(Operation operation, int peer, int64_t tag) {
  const bool sends = operation.type == c10d::OpType::SEND;
  const bool isFromAny = operation.type == c10d::OpType::RECVANYSOURCE;
  const Tensor tensor = (sends ? operation.inputs : operation.outputs).front();
  if (!isFromAny && (peer < 0 || peer >= teams_->size()))
    refuse("rank ", peer, " is out of range: the group has ", teams_->size(), " ranks");
  if (isFromAny && !tensor.is_cpu()) refuse("only the CPU can receive from any rank; give recv a src");
  begin(operation);
  if (tensor.is_cpu()) {
    return track(sends ? cpuMessages_->send(std::move(operation), peer, tag)
                       : cpuMessages_->recv(std::move(operation), peer, tag));
  }
  if (!batch_) return track(gpu_.runMessage(std::move(operation), {tensor, peer, sends}));
  batchedMessages_.push_back({tensor, peer, sends});
  return batch_;
}

WorkPointer Group::barrier(bool isAsync, Milliseconds timeout) {
  teams_->requireOpen();
  gpu_.drain(timeout);
  return barrierOfHosts(isAsync, timeout);
}

WorkPointer Group::barrierOfHosts(bool isAsync, Milliseconds timeout) {
  return runOnCpu({c10d::OpType::BARRIER, "weft:barrier", {}, {}, isAsync, timeout},
                  [](Calls& calls) { calls.barrier(); });
}

void Group::barrierNamingAll(Milliseconds timeout) {
  constexpr int64_t kTag = INT64_MAX;  // A program's are `int`s.
  const Tensor nothing = at::empty({0});
  if (teams_->rank() != 0) {
    runMessage({c10d::OpType::SEND, nullptr, {nothing}, {}}, 0, kTag)->wait(kNoTimeout);
    barrierOfHosts(false, timeout + std::chrono::seconds(1));  // So that rank 0 gives up first.
    return;
  }
  std::map<int, WorkPointer> missing;
  for (int rank = 1; rank < teams_->size(); ++rank)
    missing[rank] = runMessage({c10d::OpType::RECV, nullptr, {}, {nothing}}, rank, kTag);
  const Clock::time_point start = Clock::now();
  Interruptible::run(teams_.get(), {}, [&] {
    Interruptible::pollUntil([&] {
      std::erase_if(missing, [](const auto& each) { return each.second->isCompleted(); });
      return missing.empty() || Clock::now() - start >= timeout;
    });
  });
  std::string names;
  for (const auto& [rank, work] : missing) names += (names.empty() ? "" : ", ") + teams_->cpu().describeRank(rank);
  if (!missing.empty()) {
    teams_->fail(c10::str(names, " did not come to the monitored barrier within ",
                          std::chrono::duration<double>(timeout).count(), " s"),
                 ErrorCode::Timeout, missing.begin()->first);
  }
  barrierOfHosts(false, timeout);
}

Team Group::deriveTeam(const std::function<Team(Team&)>& derive) {
  Team team = teams_->cpu();
  Team derived;
  Interruptible::run(teams_.get(), {}, [&] {
    Interruptible::pollUntil([&] { return cpuQueue_->tryRun([&] { derived = derive(team); }); });
  });
  return derived;
}

void Group::beginBatch() {
  // One that is still open was left by an exception, and its messages were never started.
  if (batch_)
    batch_->complete(std::make_exception_ptr(Error("the coalescing block did not end", ErrorCode::InvalidUsage)));
  batchedMessages_.clear();
  batch_ = c10::make_intrusive<BatchWork>(teams_);
}

WorkPointer Group::endBatch() {
  if (!batch_) refuse("no calls are being coalesced");
  const c10::intrusive_ptr<BatchWork> batch = std::exchange(batch_, {});
  const std::vector<GpuCalls::Message> messages = std::exchange(batchedMessages_, {});
  batch->completeAfter([&] {
    if (!messages.empty()) gpu_.runBatch(messages, *batch);
  });
  if (const std::exception_ptr error = batch->c10d::Work::exception()) std::rethrow_exception(error);
  return batch;
}

bool Group::hasHostBacklog() { return !cpuQueue_->isIdle() || cpuMessages_->isSending() || gpu_.isForming(); }

std::exception_ptr Group::close(bool awaitsReceives) {
  if (teams_->isInherited()) return nullptr;
  std::exception_ptr interruption;
  try {
    const auto isDone = [this, end = Clock::now() + kTimeForReceives * (awaitsReceives ? 1 : 0)] {
      return !hasHostBacklog() && (!cpuMessages_->isReceiving() || Clock::now() >= end);
    };
    if (!TaskQueue::isInTask()) Interruptible::run(teams_.get(), {}, [&] { Interruptible::pollUntil(isDone); });
  } catch (const std::exception&) {
    interruption = std::current_exception();
  }
  cpuQueue_->close();
  cpuMessages_->close();
  gpu_.closeQueues();
  const std::exception_ptr unnoticed = teams_->close();
  gpu_.close();
  const std::scoped_lock lock(OpenGroups::get().mutex);
  OpenGroups::get().groups.erase(this);
  return interruption ? interruption : unnoticed;
}

/// Peers need this rank's sends and collectives.
bool Group::needsTime(Clock::duration sinceEnd) {
  if (sinceEnd < kTimeForReceives && (cpuMessages_->isReceiving() || gpu_.isForming() || !teams_->isGpuIdle()))
    return true;
  return sinceEnd < teams_->timeout() && (!cpuQueue_->isIdle() || cpuMessages_->isSending() || gpu_.isSending());
}

void Group::leave() {
  if (hasHostBacklog()) teams_->abort();
  teams_->abortUnlessIdle();
  close();
}

void Group::leaveAll(bool letsCallsFinish) {
  std::unique_lock lock(OpenGroups::get().mutex);
  auto open = OpenGroups::get().groups;
  lock.unlock();
  const auto leaveTheRest = [&] {
    for (const auto& [key, group] : open) group->teams_->abortUnlessIdle();  // One may hold another's stream.
    for (const auto& [key, group] : open) group->leave();
  };
  const Clock::time_point start = Clock::now();
  const auto windDown = [&] {
    std::erase_if(open, [&](const auto& each) {
      // A peer that waits in an idle group learns at once that nothing more will come.
      if (each.second->needsTime(Clock::now() - start)) return false;
      each.second->leave();
      return true;
    });
    return open.empty();
  };
  try {
    if (letsCallsFinish) Interruptible::run(nullptr, {}, [&] { Interruptible::pollUntil(windDown); });
  } catch (const std::exception&) {
    leaveTheRest();
    throw;
  }
  leaveTheRest();
}

}  // namespace weft::pytorch
