#pragma once

#include "collective/batch.hpp"

namespace weft::detail {

/// What a team is made of, and the life of its calls.
class TeamState {
 public:
  TeamState(const Census& census, const TeamOptions& options);
  ~TeamState();
  TeamState(const TeamState&) = delete;
  TeamState& operator=(const TeamState&) = delete;

  const Census& census() const { return census_; }
  const TeamOptions& options() const { return options_; }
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
  void checkCall(const TeamCall& call) const { checker_.check(call, 0); }
  void startCalls(std::span<const TeamCall> calls);
  void stopReplays() { executor_->stopReplays(); }
  /// False if time ran out.
  bool finishCalls();

  TeamBuffer allocate(size_t bytes);
  TeamBuffer registerBuffer(void* pointer, size_t bytes);
  /// Where the ranks of this color have met; null for a negative one.
  std::shared_ptr<Bootstrap> split(int color, int key);

 private:
  /// `check` returns its entry in the batch, or rejects it.
  template <class Check>
  void addCollective(Check check);
  Batch::Entry checkAllToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                              const std::vector<ElementRange>& received, DataType type, Stream stream) const;
  void addMessage(const TeamCall& call);
  void startUnlessInBatch();
  void start();
  /// Begins a collective of the host's.
  void meet(Collective collective);
  TeamBuffer openWindow(size_t bytes, bool allocated, const std::function<RegisteredMemory()>& prepare);

  const Census census_;
  const TeamOptions options_;
  std::shared_ptr<FaultDomain> domain_;
  std::shared_ptr<TcpBootstrap> bootstrap_;
  std::optional<FaultDomain::Member> interrupter_;  ///< Ends waits on the bootstrap when the team has a fault.
  Communicator communicator_;
  Island island_;
  std::shared_ptr<Relay> relay_;  ///< Null with one island.
  std::shared_ptr<Executor> executor_;
  WindowIndex windows_;
  const ArgumentChecker checker_;
  std::shared_ptr<Dispatcher> dispatcher_;

  Batch batch_;
  int openBatches_ = 0;
  std::atomic<bool> isStarting_ = false;  ///< Its end releases a CPU call's output to `isIdle`.
  Rejections rejections_;
  std::optional<bool> hasFinished_;
};

}  // namespace weft::detail
