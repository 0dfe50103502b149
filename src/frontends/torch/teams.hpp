#pragma once

#include <atomic>
#include <mutex>
#include <weft/interrupt_check.hpp>
#include <weft/team.hpp>

#include "interpreter.hpp"

namespace weft::pytorch {

using Milliseconds = std::chrono::milliseconds;

/// The tags that a group uses on its CPU team's bootstrap.
enum BootstrapTag { kAnnouncementTag = 1, kPairTag };

/// Null if it has none.
std::exception_ptr faultOf(const Team& team);

/// The teams of one process group, which fail and end together. The one on the CPU forms first, and the others on its
/// bootstrap. Any thread may use this.
class Teams {
 public:
  /// `options` are those of the first team, and of the later ones.
  Teams(Team cpu, const TeamOptions& options);

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// The group's calls have numbers from 1.
  uint64_t calls() const { return calls_; }
  uint64_t countCall() { return ++calls_; }
  /// These throw once it is closed, and in a forked child.
  void requireOpen() const;
  Team cpu() const { return at(0); }
  Team at(size_t index) const;
  /// Returns its index.
  size_t add(Team gpu);
  bool isInherited() const;
  void refuseIfInherited() const;

  TeamOptions options() const;
  Milliseconds timeout() const { return timeout_; }
  void setTimeout(Milliseconds limit);

  /// Throws the fault of a team on the GPU, which comes after its call has returned. The others then fail too, since
  /// their peers would wait for calls that this rank will not make.
  void checkGpu();
  /// The same without any effect.
  std::exception_ptr gpuFault() const;
  /// For a wait of the host for a stream: throws the fault of a call of any group that is holding one.
  static void checkHeldStreams();
  /// Ends all calls, but lets no stream go on.
  void fail(const std::string& reason, ErrorCode code, int culprit = -1);
  void abort();
  void abortGpu();
  void abortUnlessIdle();
  bool isGpuIdle() const;
  /// Waits for the GPU's calls and drops the teams. Returns a time-out or mismatch that has not been thrown.
  std::exception_ptr close();

 private:
  std::vector<Team> list(size_t first = 0) const;
  void finishGpuCalls();

  const int rank_;
  const int size_;
  const uint64_t forks_;
  const std::string name_;
  std::atomic<Milliseconds> timeout_;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<bool> hasGpu_ = false;
  std::atomic<bool> hasThrown_ = false;
  std::atomic<bool> isClosed_ = false;

  mutable std::mutex mutex_;
  std::vector<Team> teams_;
  TeamOptions options_;
  bool isGpuAborted_ = false;
};

/// Lets Ctrl-C, or a limit of the caller's own, end a thread's waits. Either aborts the group.
class Interruptible final : InterruptCheck {
 public:
  /// `teams` is null while they form. A `limit` of zero is none.
  template <class Wait>
  static void run(Teams* teams, Milliseconds limit, const Wait& wait) {
    const Interruptible check(teams, limit);
    try {
      wait();
    } catch (const std::exception&) {
      if (!check.reason_) throw;
    }
    if (check.reason_) std::rethrow_exception(check.reason_);
  }

  /// For a wait within `run` that has no notification.
  static void pollUntil(const std::function<bool()>& isOver);

 private:
  Interruptible(Teams* teams, Milliseconds limit);
  bool isInterruptRequested() noexcept override;

  Teams* const teams_;
  const Milliseconds limit_;
  std::chrono::steady_clock::time_point end_;
  mutable std::exception_ptr reason_;
};

}  // namespace weft::pytorch
