#pragma once

#include "team/calls/batch.hpp"

namespace weft::detail {

/// Where a team's calls come in. It checks their arguments, collects them while a batch is open, records them in the
/// journal, and starts them through the dispatcher.
class CallQueue {
 public:
  /// All outlive it. `observer` may be null.
  CallQueue(const TeamInfo& teamInfo, Dispatcher& dispatcher, Executor& executor, const WindowIndex& windows,
            FaultDomain& domain, Observer* observer);

  // As in `Team`.
  void call(const TeamCall& call);
  void allToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                 const std::vector<ElementRange>& received, DataType type, Stream stream);
  void transfer(const TeamCall& call);
  void batch(const std::function<void()>& calls);

  // See team_call.hpp.
  const ArgumentChecker& checker() const { return checker_; }
  void checkCalls(std::span<const TeamCall> calls);
  void startCalls(std::span<const TeamCall> calls);

  /// For a collective that the host carries out, such as `split`. Returns its number among those, once the other ranks
  /// have made the same call.
  uint64_t beginHostCollective(Collective collective);
  void refuseInBatch(std::string_view call) const;
  void refuseIfSuspended() const;
  void setSuspended(bool isSuspended) { isSuspended_ = isSuspended; }

  // Any thread may read these two.
  const Journal& journal() const { return journal_; }
  /// Its end releases a CPU call's output.
  const std::atomic<bool>& isStarting() const { return isStarting_; }

 private:
  /// `check` returns its entry in the batch, or rejects it.
  template <class Check>
  void addCollective(Check check);
  Batch::Entry checkAllToAllV(const void* in, const std::vector<ElementRange>& sent, void* out,
                              const std::vector<ElementRange>& received, DataType type, Stream stream) const;
  void addMessage(const TeamCall& call);
  void addCalls(std::span<const TeamCall> calls);
  void startUnlessInBatch();
  void start();

  const int rank_;
  const int ranks_;
  Dispatcher& dispatcher_;
  Executor& executor_;
  FaultDomain& domain_;
  Observer* const observer_;
  const ArgumentChecker checker_;

  Batch batch_;
  int openBatches_ = 0;
  Rejections rejections_;
  Journal journal_;
  uint64_t hostCollectives_ = 0;
  bool isSuspended_ = false;
  std::atomic<bool> isStarting_ = false;
};

}  // namespace weft::detail
