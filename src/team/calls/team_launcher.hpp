#pragma once

#include "team/executor/single_copy.hpp"
#include "team/memory/island.hpp"
#include "team/memory/window.hpp"
#include "team/network/network_proxy.hpp"

namespace weft::detail {

/// What a team's calls run on. All outlive them.
struct TeamParts {
  const TeamInfo& info;
  const Island& island;
  NetworkProxy* networkProxy;  ///< Null in a team of one island.
  const PeerReader* reader;    ///< Null on a GPU.
  Executor& executor;
  const WindowIndex& windows;
  FaultDomain& domain;
};

/// Throws if none supports the call, or if the one that does cannot apply its scalar.
Algorithm& chooseAlgorithm(const TeamParts& team, const TeamShape& shape, const CheckedCall& call);
/// Sets the sizes of the buffers and the rule from the other fields, for that one of so many ranks.
void completeCall(CheckedCall& call, int ranks, int rank);

/// What algorithms get from a team. It lives on the stack of the thread that starts a batch.
class TeamLauncher final : public Launcher {
 public:
  explicit TeamLauncher(const TeamParts& parts) : parts_(parts) {}

  /// For the launches that follow.
  void orderIn(QueueList queues) { queues_ = queues; }
  /// Once it has learnt of a fault, all that it does is to poison outputs.
  bool hasFailed() const { return hasFailed_; }
  bool hasLaunched() const { return launches_ > 0; }

  void run(Algorithm& algorithm, const CheckedCall& call);
  void poison(char* out, uint64_t bytes, Stream stream);

  const TeamShape& shape() const override { return parts_.island.shape(); }
  void run(const CheckedCall& step) override { runStep(step, shape(), parts_.info.ranks(), rank()); }
  void runInIsland(const CheckedCall& step) override;
  int rank() const override { return parts_.info.rank; }
  const std::vector<int>& islandOfRanks() const override { return parts_.island.topology().islandOfRanks(); }
  const TeamView& view() const override { return parts_.island.view(); }
  uint64_t offsetOf(const Workspace& workspace) const override { return parts_.info.algorithms->offsetOf(workspace); }
  char* allocate(size_t bytes, const void* content, size_t contentBytes) override;
  Placement placementOf(const char* input, uint64_t bytes) const override;
  Pipe networkPipe(int peer, bool sends, PipeKind kind, uint64_t bytes) override;
  uint64_t captureOf(Stream stream) const override { return parts_.executor.captureOf(stream); }
  void load(GpuKernel kernel) override { parts_.executor.load(kernel); }
  void launchOnGpu(const CheckedCall& call, Grid grid, GpuKernel kernel, const void* body) override;
  bool driveNetwork(const Transfers& transfers, const std::function<bool()>& wait) override;
  void advanceNetwork() override;
  const SingleCopyReader& singleCopyReader() const override { return *parts_.reader; }

 private:
  void runOnCpu(const CheckedCall& call, CpuKernel kernel, const void* body) override;
  void runStep(const CheckedCall& step, const TeamShape& shape, int ranks, int rank);
  bool needsGate(const CheckedCall& call, Grid grid) const;
  bool hasFault() { return hasFailed_ = hasFailed_ || parts_.domain.hasFault(); }
  KernelCall argumentsOf(const CheckedCall& call);

  Scratch::Progress cpuProgress_{};  ///< The CPU replays nothing, so its local kernels need no lasting counters.
  const TeamParts& parts_;
  QueueList queues_{&kTeamQueue, 1};
  bool hasFailed_ = false;
  bool isLargeCall_ = false;
  bool hasBegunEpoch_ = false;  ///< In this call.
  uint64_t launches_ = 0;
};

}  // namespace weft::detail
