#pragma once

#include "algorithms/signature.hpp"
#include "team/calls/batch.hpp"
#include "team/calls/cpu_queues.hpp"

namespace weft::detail {

/// Where a team's calls come in. It checks their arguments, collects them while a batch is open, records them in the
/// journal, and starts them.
class CallQueue {
 public:
  /// `observer` may be null.
  CallQueue(const TeamParts& team, Observer* observer);

  // As in `Team`.
  TeamRequest submit(std::span<const TeamCall> calls, SubmitOptions options);
  TeamRequest mark(Stream stream) const;
  void validate(std::span<const TeamCall> calls, bool allowsOverlap);
  void batch(const std::function<void()>& calls);

  /// For a collective that the host carries out, such as `split`. Returns its number among those, once the other ranks
  /// have made the same call.
  uint64_t beginHostCollective(Collective collective);
  void refuseInBatch(std::string_view call) const;
  void refuseIfSuspended() const;
  void setSuspended(bool isSuspended) { isSuspended_ = isSuspended; }
  void finishCpuCalls() const { cpuQueues_.finishAll(); }

  // Any thread may read these two.
  const Journal& journal() const { return journal_; }
  bool isIdle() const { return !isStarting_ && concurrentCalls_ == 0 && cpuQueues_.isIdle(); }

 private:
  void add(Batch& batch, const TeamCall& call, bool allowsOverlap) const;
  Batch::Messages checkAllToAllV(const TeamCall& call) const;
  /// Starts `batch_`, unless a batch is open.
  TeamRequest start(bool isAsync);
  TeamRequest postToThread();
  void runConcurrently(std::span<const TeamCall> calls);
  void noteInJournal(const Batch& batch);

  const TeamParts team_;
  Observer* const observer_;
  Batch batch_;
  std::vector<int> queues_{kTeamQueue};  ///< Those of `batch_`, as it starts.
  int openBatches_ = 0;
  Rejections rejections_;
  Journal journal_;
  std::mutex journalMutex_;  ///< For adding to it, where calls can be concurrent.
  std::atomic<int> concurrentCalls_ = 0;
  uint64_t hostCollectives_ = 0;
  bool isSuspended_ = false;
  std::atomic<bool> isStarting_ = false;  ///< Its end releases a CPU call's output.
  CpuQueues cpuQueues_;
};

}  // namespace weft::detail
