#pragma once

#include "algorithms/hierarchical/schedule.hpp"
#include "team/calls/arguments.hpp"
#include "team/calls/transfer_list.hpp"
#include "team/memory/island.hpp"
#include "team/network/network_proxy.hpp"

namespace weft::detail {

/// The way from checked calls to the executor: schedules them, and turns each step into kernels.
class Dispatcher {
 public:
  /// All outlive it. `networkProxy` is null in a team of one island.
  Dispatcher(const TeamInfo& teamInfo, const Island& island, NetworkProxy* networkProxy, Executor& executor,
             const WindowIndex& windows, FaultDomain& domain);

  void run(const CheckedCall& call);
  /// Sends and receives, all at once. Those of this rank with itself pair up, which has been checked.
  void transfer(std::span<Transfer> transfers, PipeKind kind, Stream stream);
  /// Once it has learnt of a fault, all that it does is to poison outputs.
  bool hasFailed() const { return hasFailed_; }
  uint64_t stepsStarted() const { return stepsStarted_; }
  /// See `Executor::meet`. On a GPU it covers only the island.
  void meet(Collective collective);

 private:
  bool hasFault();
  void start(Executor::Request& request);
  void poison(char* out, uint64_t bytes, Stream stream);
  Executor::Request requestFor(const CheckedCall& call, bool poisons, Coverage coverage = {}) const;
  void take(const AllReduceStep& step, const CheckedCall& call, bool poisons);
  void take(const ExchangeStep& step, const CheckedCall& call, bool poisons);
  void take(TransferStep& step, const CheckedCall& call, bool poisons);
  void take(const Rows& rows, const CheckedCall& call, bool poisons);
  void runTransfers(std::span<Transfer> transfers, PipeKind kind, Executor::Request request, bool sendsFirst);
  void place(const char* in, uint64_t bytes, Placement& placement) const;

  const Island& island_;
  NetworkProxy* const networkProxy_;
  Executor& executor_;
  const WindowIndex& windows_;
  FaultDomain& domain_;
  Buffer temporary_;
  RankLayout layout_;
  TransferList transfers_;
  std::vector<Step> steps_;  ///< Reused, to avoid an allocation.
  bool hasFailed_ = false;
  uint64_t stepsStarted_ = 0;
};

}  // namespace weft::detail
