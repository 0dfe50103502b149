#pragma once

#include "diagnostics/status/reporter.hpp"
#include "diagnostics/status/wait_monitor.hpp"
#include "diagnostics/trace/observer.hpp"
#include "team/calls/call_queue.hpp"
#include "team/memory/pinned_views.hpp"
#include "team/memory/suspension.hpp"
#include "team/setup/team_links.hpp"

namespace weft::detail {

/// Owns a team's parts: forms them in order, and ends them once its kernels have finished.
class TeamState {
 public:
  /// Collective. If it fails on one rank, the others learn why. The ranks had their contacts through `origin`, or null.
  /// `parent` is of the team that they all were in, or null.
  static std::shared_ptr<TeamState> form(const TeamLinks& links, const Mesh* origin, const TeamOptions& options,
                                         std::vector<int> formerRanks = {}, const TeamInfo* parent = nullptr);

  TeamState(TeamLinks links, const TeamInfo& teamInfo, const TeamOptions& options, std::vector<int> formerRanks);
  ~TeamState();
  TeamState(const TeamState&) = delete;
  TeamState& operator=(const TeamState&) = delete;

  const TeamInfo& teamInfo() const { return teamInfo_; }
  /// Its own, with the present time limit.
  TeamOptions optionsForChild() const;
  const RankNames& names() const { return links_.mesh().names(); }
  void setTimeout(std::chrono::milliseconds limit);
  const std::vector<int>& formerRanks() const { return formerRanks_; }
  const Island& island() const { return island_; }
  const TeamView& view() const { return island_.view(); }
  void check() const { domain_->check(); }
  void abort();
  bool isIdle() const { return calls_.isIdle() && executor_->isIdle(); }

  CallQueue& calls() { return calls_; }

  void abortUnlessIdle();
  bool isHoldingStream() const { return executor_->isHolding(); }
  void releaseStreams() { executor_->releaseStreams(); }
  void synchronize();
  /// False if time ran out.
  bool finishCalls();

  TeamBuffer allocate(size_t bytes);
  TeamBuffer registerBuffer(void* pointer, size_t bytes);

  void suspend();
  void resume();
  size_t suspendableBytes() const;

  // For `weft doctor`.
  const NetworkProxy* networkProxy() const { return networkProxy_.get(); }
  /// Whether the island's members read each other's plain memory by cross-memory attach.
  bool readsPeers() const { return reader_ && reader_->suits(UINT64_MAX); }

  // For split_shrink_grow.hpp.
  const TeamLinks& links() const { return links_; }
  FaultDomain& domain() const { return *domain_; }
  Interrupter& interrupter() { return interrupter_; }
  /// Throws the second time.
  void beginShrinking();
  /// A barrier of the host's, whose failure is a fault of the team.
  void confirm();
  /// Makes it a fault of the team, and of its links at once.
  void cancel(const Fault& fault);

 private:
  void awaitIdle();
  TeamBuffer openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare);

  const TeamLinks links_;
  const TeamInfo teamInfo_;
  const TeamOptions options_;
  const std::vector<int> formerRanks_;
  const std::unique_ptr<Observer> observer_;  ///< Null unless calls are traced or profiled.
  std::shared_ptr<FaultDomain> domain_;
  std::optional<FaultDomain::Member> bootstrapMember_;  ///< Ends waits on the bootstrap when the team has a fault.
  Communicator communicator_;
  Island island_;
  std::shared_ptr<NetworkProxy> networkProxy_;  ///< Null with one island.
  const std::unique_ptr<PeerReader> reader_;    ///< Null on a GPU.
  std::shared_ptr<Executor> executor_;
  std::optional<UnpinGuard> unpinGuard_;
  WindowIndex windows_;

  CallQueue calls_;
  std::optional<bool> hasFinished_;
  Interrupter interrupter_;
  bool isShrunk_ = false;
  std::optional<Suspension> suspension_;
  Reporter reporter_;
  std::optional<WaitMonitor> waitMonitor_;
};

/// For an error that is not one of the ranks' faults.
Fault failureToJoin(const Mesh& mesh, const std::exception& error);

}  // namespace weft::detail
