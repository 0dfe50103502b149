#include "frontends/nccl/communicator.hpp"

#include <algorithm>
#include <utility>

#include "base/deadline.hpp"
#include "base/per_process.hpp"

namespace weft::nccl {

namespace {

struct OpenCommunicators {
  std::mutex& mutex = detail::forkSafeMutex<OpenCommunicators>();
  std::map<Comm, std::shared_ptr<Communicator>> byHandle;
};

/// Never destroyed: a team that the program left open must not wait for its kernels while CUDA shuts down.
OpenCommunicators& openCommunicators() {
  static auto& all = *new OpenCommunicators;
  return all;
}

/// What is waited for here ends by the team's own time limit.
template <class Done>
void waitFor(Done done) {
  detail::Deadline(detail::kForever).poll(done);
}

}  // namespace

std::shared_ptr<Communicator> Communicator::open(Device device, Choices choices) {
  auto made = std::make_shared<Communicator>(device, std::move(choices));
  const std::scoped_lock lock(openCommunicators().mutex);
  return openCommunicators().byHandle[made.get()] = made;
}

std::shared_ptr<Communicator> Communicator::find(Comm handle) {
  OpenCommunicators& all = openCommunicators();
  const std::scoped_lock lock(all.mutex);
  const auto found = all.byHandle.find(notNull(handle, "the communicator"));
  if (found == all.byHandle.end()) refuseArgument("this is no communicator, or it has been destroyed");
  if (found->second->generation_ != detail::forkGeneration()) detail::throwForked();
  return found->second;
}

std::shared_ptr<Communicator> Communicator::findReady(Comm handle) {
  std::shared_ptr<Communicator> found = find(handle);
  if ((found->backgroundWork_ > 0 || found->phase_ == Phase::Starting) && found->state() == Result::InProgress) {
    refuseArgument("the communicator is not ready: end its group, or wait until ncclCommGetAsyncError gives success");
  }
  return found;
}

void Communicator::requireRunning() const {
  if (phase_ == Phase::Suspended) refuse(Result::InvalidUsage, "the communicator is suspended");
  if (phase_ == Phase::Revoked) refuse(Result::InvalidUsage, "the communicator has been revoked");
  if (phase_ == Phase::Finalized) refuse(Result::InvalidUsage, "the communicator has been finalized");
}

void Communicator::requireOpen() const {
  if (closed_) refuse(Result::InvalidUsage, "the communicator has been aborted or destroyed");
}

void Communicator::adopt(Team team) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  rank_ = team.rank();
  size_ = team.size();
  hash_ = team.id();
  team_ = std::move(team);
  phase_ = Phase::Running;
}

/// An abort does not end a shrink that begins after it, so it is repeated.
bool Communicator::isOnlyUser(Team& team, bool abortsOthers) const {
  if (users_ == 1) return true;
  if (team && abortsOthers) team.abort();
  return false;
}

void Communicator::revoke() {
  use([this](Team& team) {
    if (phase_.exchange(Phase::Revoked) == Phase::Revoked) return;
    team.releaseStreams();
    if (users_ > 1) {
      team.abort();
    } else {
      team.abortUnlessIdle();
    }
    waitFor([&] { return closed_ || isOnlyUser(team, true); });
    if (users_ == 1) team.finish();
  });
}

void Communicator::close(Closing closing) {
  const bool isFirst = !closed_.exchange(true);
  if (closing == Closing::AtOnce) isAborted_ = true;
  {
    const User user(users_);
    Team team = copyTeam();
    if (team) team.releaseStreams();
    if (team && closing == Closing::AtOnce) {
      if (users_ > 1) {
        team.abort();
      } else {
        team.abortUnlessIdle();
      }
    }
    if (!isFirst) return;
    // The handle stays for now, so that an abort can end these waits.
    waitFor([&] { return isOnlyUser(team, isAborted_); });
    if (team) team.finish();
  }
  {
    const std::scoped_lock lock(openCommunicators().mutex);
    openCommunicators().byHandle.erase(this);
  }
  // A start ends soon by itself, unless it is in a call of CUDA's that waits for other kernels.
  detail::Deadline(std::chrono::milliseconds(500)).poll([this] { return backgroundWork_ == 0; });
  // These are dropped in reverse, and without the lock.
  std::shared_ptr<void> pool;
  Team team;
  std::list<Registration> registrations;
  waitFor([this] { return users_ == 0; });

  const std::scoped_lock lock(mutex_);
  team = std::exchange(team_, {});
  pool = std::move(stagingPool_);
  registrations = std::move(registrations_);
}

Team Communicator::copyTeam() const {
  const std::scoped_lock lock(mutex_);
  return team_;
}

void Communicator::endBackgroundWork(const std::exception_ptr& failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = failure;
  --backgroundWork_;
}

Result Communicator::state() const {
  const std::scoped_lock lock(mutex_);
  const bool isRevoked = phase_ == Phase::Revoked;  // Which puts its failures behind it.
  if (failure_ && !isRevoked) std::rethrow_exception(failure_);
  if (backgroundWork_ > 0 || !team_) return Result::InProgress;
  if (!isRevoked) team_.check();
  return Result::Success;
}

Op Communicator::addFactor(const Factor& factor) {
  // One count for the process, so that another communicator's operation is not taken for one of these.
  static std::atomic<unsigned> made;
  constexpr auto kFirst = static_cast<unsigned>(Op::FirstCreated);
  const std::scoped_lock lock(mutex_);
  while (true) {
    const auto op = static_cast<Op>(kFirst + made++ % (INT_MAX - kFirst));
    if (factors_.emplace(op, factor).second) return op;
  }
}

Communicator::Factor Communicator::factorOf(Op op) const {
  const std::scoped_lock lock(mutex_);
  const auto found = factors_.find(op);
  if (found == factors_.end()) refuseArgument(static_cast<int>(op), " is no reduction operation of this communicator");
  return found->second;
}

void Communicator::removeFactor(Op op) {
  const std::scoped_lock lock(mutex_);
  if (factors_.erase(op) == 0)
    refuseArgument("operation ", static_cast<int>(op), " was not created for this communicator");
}

void* Communicator::addRegistration(Registration registration) {
  const std::scoped_lock lock(mutex_);
  return &registrations_.emplace_front(std::move(registration));
}

std::list<Communicator::Registration>::iterator Communicator::locate(const void* handle, bool isWindow) {
  const auto found = std::ranges::find(registrations_, handle, [](const Registration& each) { return &each; });
  if (found == registrations_.end() || found->isWindow != isWindow) {
    refuse(isWindow ? Result::InvalidArgument : Result::InvalidUsage, "this is no ",
           isWindow ? "window" : "registration", " of this communicator");
  }
  return found;
}

void Communicator::setBuffer(const void* window, TeamBuffer buffer) {
  const std::scoped_lock lock(mutex_);
  locate(window, true)->buffer = std::move(buffer);
}

void* Communicator::pointerOf(const void* window) {
  const std::scoped_lock lock(mutex_);
  return locate(window, true)->pointer;
}

void Communicator::removeRegistration(const void* handle, bool isWindow) {
  std::list<Registration> removed;  // Dropping a window waits for kernels, so it outlives the lock.
  const std::scoped_lock lock(mutex_);
  removed.splice(removed.end(), registrations_, locate(handle, isWindow));
}

}  // namespace weft::nccl
