#include "teams.hpp"

#include <c10/util/StringUtil.h>
#include <pthread.h>

#include <algorithm>
#include <map>
#include <thread>

namespace weft::pytorch {

namespace {

/// Rises in each forked child.
uint64_t forkCount() {
  static std::atomic<uint64_t> count = 0;
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

/// The GPU teams of all open groups. Never destroyed, since groups may end after the static destructors.
struct AllGpuTeams {
  std::mutex mutex;
  std::multimap<const Teams*, Team> byGroup;

  static AllGpuTeams& get() {
    static auto& all = *new AllGpuTeams;
    return all;
  }
};

}  // namespace

std::exception_ptr faultOf(const Team& team) {
  try {
    team.check();
  } catch (const Error&) {
    return std::current_exception();
  }
  return nullptr;
}

Teams::Teams(Team cpu, const TeamOptions& options)
    : rank_(cpu.rank()),
      size_(cpu.size()),
      forks_(forkCount()),
      name_(cpu.name()),
      timeout_(cpu.timeout()),
      teams_{std::move(cpu)},
      options_(options) {
  options_.name = name_;
  teams_.front().setTimeout(timeout_);  // For the waits on its bootstrap too.
}

bool Teams::isInherited() const { return forks_ != forkCount(); }

void Teams::refuseIfInherited() const {
  if (isInherited()) throw Error("a forked child cannot use its parent's process group", ErrorCode::InvalidUsage);
}

void Teams::requireOpen() const {
  refuseIfInherited();
  if (isClosed_) throw Error("this process group has been destroyed or aborted", ErrorCode::InvalidUsage);
}

Team Teams::at(size_t index) const {
  refuseIfInherited();
  const std::scoped_lock lock(mutex_);
  requireOpen();
  return teams_[index];
}

size_t Teams::add(Team gpu) {
  const std::scoped_lock lock(mutex_, AllGpuTeams::get().mutex);
  requireOpen();
  if (isGpuAborted_) gpu.abort();
  if (gpu.timeout() != timeout()) gpu.setTimeout(timeout());
  AllGpuTeams::get().byGroup.emplace(this, gpu);
  teams_.push_back(std::move(gpu));
  hasGpu_ = true;
  return teams_.size() - 1;
}

std::vector<Team> Teams::list(size_t first) const {
  const std::scoped_lock lock(mutex_);
  return {teams_.begin() + static_cast<ptrdiff_t>(std::min(first, teams_.size())), teams_.end()};
}

TeamOptions Teams::options() const {
  const std::scoped_lock lock(mutex_);
  return options_;
}

void Teams::setTimeout(Milliseconds limit) {
  refuseIfInherited();
  const std::scoped_lock lock(mutex_);
  for (Team& team : teams_) team.setTimeout(limit);
  options_.timeout = timeout_ = limit;
}

std::exception_ptr Teams::gpuFault() const {
  if (!hasGpu_) return nullptr;
  for (const Team& team : list(1)) {
    if (std::exception_ptr fault = faultOf(team)) return fault;
  }
  return nullptr;
}

void Teams::checkGpu() {
  if (!hasGpu_) return;
  for (const Team& failed : list(1)) {
    if (!faultOf(failed)) continue;
    hasThrown_ = true;
    for (Team& team : list()) team.failLike(failed);
    failed.check();
  }
}

void Teams::checkHeldStreams() {
  const std::scoped_lock lock(AllGpuTeams::get().mutex);
  for (const auto& [group, team] : AllGpuTeams::get().byGroup) {
    if (team.isHoldingStream()) team.check();
  }
}

void Teams::fail(const std::string& reason, ErrorCode code, int culprit) {
  for (Team& team : list()) team.fail(reason, code, team.size() == size_ ? culprit : -1);
}

void Teams::abort() {
  abortGpu();
  for (Team& team : list()) team.abort();
}

void Teams::abortGpu() {
  const std::scoped_lock lock(mutex_);
  hasThrown_ = isGpuAborted_ = true;
  for (size_t index = 1; index < teams_.size(); ++index) teams_[index].abort();
}

void Teams::abortUnlessIdle() {
  for (Team& team : list(1)) team.abortUnlessIdle();
}

bool Teams::isGpuIdle() const {
  return std::ranges::all_of(list(1), [](const Team& team) { return faultOf(team) || team.idle(); });
}

/// They may be queued behind a failed call of any group, which must then let its stream go on.
void Teams::finishGpuCalls() {
  for (const Team& team : list(1)) {
    Interruptible::pollUntil([&] {
      if (team.idle()) return true;
      const std::scoped_lock lock(AllGpuTeams::get().mutex);
      for (auto& [group, other] : AllGpuTeams::get().byGroup) {
        if (faultOf(other)) other.releaseStreams();
      }
      return false;
    });
  }
}

std::exception_ptr Teams::close() {
  std::exception_ptr unnoticed;
  try {
    Interruptible::run(this, {}, [this] { finishGpuCalls(); });
    if (const std::exception_ptr fault = hasThrown_ ? nullptr : gpuFault()) std::rethrow_exception(fault);
  } catch (const Error& error) {
    // Any other fault means that a peer has failed, perhaps only after the last call.
    const ErrorCode code = error.getErrorCode();
    if (code == ErrorCode::Timeout || code == ErrorCode::InvalidUsage) unnoticed = std::current_exception();
  } catch (const std::exception&) {
    unnoticed = std::current_exception();
  }
  std::vector<Team> leaving;  // Dropping them waits for peers, so it outlives the locks.
  const std::scoped_lock lock(mutex_, AllGpuTeams::get().mutex);
  isClosed_ = true;
  leaving.swap(teams_);
  AllGpuTeams::get().byGroup.erase(this);
  return unnoticed;
}

Interruptible::Interruptible(Teams* teams, Milliseconds limit) : teams_(teams), limit_(limit) {
  const Milliseconds longest = std::chrono::hours(24 * 365);
  if (limit.count() > 0) end_ = std::chrono::steady_clock::now() + std::min(limit, longest);
}

void Interruptible::pollUntil(const std::function<bool()>& isOver) {
  constexpr int kYields = 200;
  for (int polls = 0; !isOver(); polls = std::min(polls + 1, kYields)) {
    throwIfInterrupted();
    if (polls < kYields) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

bool Interruptible::isInterruptRequested() noexcept {
  try {
    reason_ = runSignalHandlers();
    if (!reason_ && limit_.count() > 0 && std::chrono::steady_clock::now() >= end_) {
      const double seconds = std::chrono::duration<double>(limit_).count();
      reason_ = std::make_exception_ptr(Error(
          c10::str("the call did not finish within the ", seconds, " s given to wait for it"), ErrorCode::Timeout));
    }
    if (reason_ && teams_ != nullptr) teams_->abort();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the wait then ends by the group's limit
  }
  return reason_ != nullptr;
}

}  // namespace weft::pytorch
