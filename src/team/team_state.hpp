#pragma once

#include "diagnostics/status/reporter.hpp"
#include "diagnostics/status/wait_monitor.hpp"
#include "diagnostics/trace/observer.hpp"
#include "team/calls/batch.hpp"
#include "team/memory/suspension.hpp"
#include "team/setup/interrupter.hpp"

namespace weft::detail {

/// What a team is made of, and the life of its calls.
class TeamState {
 public:
  /// Collective. If it fails on one rank, the others learn why. The ranks had their cards through `origin`, or null.
  /// `parent` is of the team that they all were in, or null.
  static std::shared_ptr<TeamState> form(const TeamLinks& links, const Mesh* origin, const TeamOptions& options,
                                         std::vector<int> formerRanks = {}, const Census* parent = nullptr);

  TeamState(TeamLinks links, const Census& census, const TeamOptions& options, std::vector<int> formerRanks);
  ~TeamState();
  TeamState(const TeamState&) = delete;
  TeamState& operator=(const TeamState&) = delete;

  const Census& census() const { return census_; }
  const TeamOptions& options() const { return options_; }
  const std::vector<int>& formerRanks() const { return formerRanks_; }
  Island& island() { return island_; }
  const TeamView& view() const { return island_.view(); }
  void check() const { domain_->check(); }
  void abort();
  bool isIdle() const { return !isStarting_ && executor_->isIdle(); }

  void call(const TeamCall& call);
  void allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                 const std::vector<ElementRange>& received, DataType type, Stream stream);
  void transfer(const TeamCall& call);
  void batch(const std::function<void()>& calls);

  // See team_call.hpp.
  const ArgumentChecker& checker() const { return checker_; }
  void checkCalls(std::span<const TeamCall> calls);
  void startCalls(std::span<const TeamCall> calls);
  void stopReplays() { executor_->stopReplays(); }
  void releaseStreams() { executor_->releaseStreams(); }
  bool hasUnsentMessages() const { return relay_ && relay_->hasBacklog(); }
  void flushMessages() {
    if (relay_) relay_->flush();
  }
  /// False if time ran out.
  bool finishCalls();

  TeamBuffer allocate(size_t bytes);
  TeamBuffer registerBuffer(void* pointer, size_t bytes);

  void suspend();
  void resume();
  size_t suspendableBytes() const;

  // For `weft doctor`.
  const Island& island() const { return island_; }
  const Relay* relay() const { return relay_.get(); }
  /// Whether the island's members read each other's plain memory by cross-memory attach.
  bool readsPeers() const { return readsPeers_; }

  // For regroup.hpp.
  const TeamLinks& links() const { return links_; }
  FaultDomain& domain() const { return *domain_; }
  Interrupter& interrupter() { return interrupter_; }
  /// Begins a collective of the host's, and returns how many there have been.
  uint64_t meet(Collective collective);
  /// Throws the second time.
  void beginShrinking();
  /// A barrier of the host's, whose failure is a fault of the team.
  void confirm();
  /// Makes it a fault of the team, and of its links at once.
  void callOff(const Fault& fault);

 private:
  std::shared_ptr<Executor> makeExecutor();
  /// `check` returns its entry in the batch, or rejects it.
  template <class Check>
  void addCollective(Check check);
  Batch::Entry checkAllToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                              const std::vector<ElementRange>& received, DataType type, Stream stream) const;
  void addMessage(const TeamCall& call);
  void addCalls(std::span<const TeamCall> calls);
  void startUnlessInBatch();
  void start();
  void refuseIfSuspended() const;
  TeamBuffer openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare);

  const TeamLinks links_;
  const Census census_;
  const TeamOptions options_;
  const std::vector<int> formerRanks_;
  const std::unique_ptr<Observer> observer_;  ///< Null unless calls are traced or profiled.
  std::shared_ptr<FaultDomain> domain_;
  std::optional<FaultDomain::Member> bootstrapMember_;  ///< Ends waits on the bootstrap when the team has a fault.
  Communicator communicator_;
  Island island_;
  std::shared_ptr<Relay> relay_;  ///< Null with one island.
  bool readsPeers_ = false;       ///< Set with the executor.
  std::shared_ptr<Executor> executor_;
  WindowIndex windows_;
  const ArgumentChecker checker_;
  std::shared_ptr<Dispatcher> dispatcher_;

  Batch batch_;
  int openBatches_ = 0;
  std::atomic<bool> isStarting_ = false;  ///< Its end releases a CPU call's output to `isIdle`.
  Rejections rejections_;
  std::optional<bool> hasFinished_;
  Interrupter interrupter_;
  uint64_t meetings_ = 0;
  bool isShrunk_ = false;
  std::optional<Suspension> suspension_;
  Journal journal_;
  Reporter reporter_;
  std::optional<WaitMonitor> waitMonitor_;
};

/// For an error that is not one of the ranks' faults.
Fault failureToJoin(int rank, const std::exception& error);

}  // namespace weft::detail
