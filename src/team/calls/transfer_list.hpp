#pragma once

#include "algorithms/hierarchical/steps.hpp"
#include "algorithms/send_recv/pipe_cursor.hpp"
#include "team/executor/executor.hpp"
#include "team/memory/island.hpp"
#include "team/network/network_proxy.hpp"

namespace weft::detail {

/// Turns any number of transfers with other ranks into the work of one kernel.
class TransferList {
 public:
  /// All outlive it. `networkProxy` is null in a team of one island.
  TransferList(Device device, const Island& island, NetworkProxy* networkProxy, Executor& executor);

  /// Reorders `transfers`, and gives `request` its plan and its work, which lasts until the next call.
  void prepare(std::span<Transfer> transfers, PipeKind kind, bool sendsFirst, Executor::Request& request);
  /// What a GPU must store before it runs that request.
  std::span<const Upload> uploads() const { return uploads_; }

 private:
  void sortByPipe(std::span<Transfer> transfers) const;
  bool isBriefWork() const;
  template <class Work>
  bool tryFill(Work& work) const;
  void placeTableOnGpu(uint64_t cursors);
  void addUploads(char* to, const void* from, uint64_t bytes);

  const Device device_;
  const Island& island_;
  NetworkProxy* const networkProxy_;
  Executor& executor_;

  // Reused, to avoid allocations.
  std::vector<TransferQueue> queues_;
  std::vector<TransferMessage> messages_;
  std::vector<PipeCursor<TransferTable>> cursors_;
  std::vector<Upload> uploads_;

  TransferTable table_{};
  Transfers few_{};
  BriefTransfers brief_{};

  /// A team's kernels run one after the other, so all tables share one place on the GPU.
  std::span<char> room_;
  std::vector<Buffer> grownRooms_;  ///< Kernels and graphs may still use the earlier ones.
};

}  // namespace weft::detail
