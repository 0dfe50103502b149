#include "team/calls/team_launcher.hpp"

#include "algorithms/signature.hpp"
#include "platform/device.hpp"
#include "team/executor/team_kernels.hpp"

namespace weft::detail {

Algorithm& chooseAlgorithm(const TeamParts& team, const TeamShape& shape, const CheckedCall& call) {
  Algorithm& algorithm = team.info.algorithms->choose(shape, call);
  if (call.scalar && !algorithm.traits().appliesScalar) {
    throwInvalid("the algorithm {} cannot multiply by a scalar", algorithm.traits().name);
  }
  return algorithm;
}

void completeCall(CheckedCall& call, int ranks, int rank) {
  const CollectiveInfo& info = infoOf(call.collective);
  call.inBytes = call.bytes * CollectiveInfo::count(info.input, ranks, call.root == rank);
  call.outBytes = call.bytes * CollectiveInfo::count(info.output, ranks, call.root == rank);
  if (call.inBytes == 0) call.in = nullptr;
  if (call.outBytes == 0) call.out = nullptr;
  call.rule = Rule::of(call.type, call.op, {.ranks = ranks}, ranks);
}

void TeamLauncher::run(Algorithm& algorithm, const CheckedCall& call) {
  if (hasFailed_) return;
  kernelsOfCall_ = 0;
  hasBegunEpoch_ = false;
  isLargeCall_ = std::max(call.inBytes, call.outBytes) >= Grid::kLeastGatedBytes;
  const uint64_t before = launches_;
  try {
    algorithm.launch(*this, call);
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    throwInvalid("the algorithm {} threw something that is no std::exception", algorithm.traits().name);
  }
  // Nothing would check the call, and the peers would pair theirs with this rank's next one.
  if (launches_ == before && !hasFailed_ && call.collective != Collective::Send && parts_.info.ranks() > 1) {
    throwInvalid("the algorithm {} launched no kernel", algorithm.traits().name);
  }
}

void TeamLauncher::runInIsland(const CheckedCall& step) {
  TeamShape island = shape();
  island.islands = 1;
  runStep(step, island, island.ranks, view().rank);
}

void TeamLauncher::runStep(const CheckedCall& step, const TeamShape& shape, int ranks, int rank) {
  CheckedCall call = step;
  // In these the arguments say what moves, and the output is only what a fault poisons.
  const bool bringsParts = step.collective == Collective::Exchange || step.collective == Collective::Send ||
                           step.collective == Collective::AllToAllV;
  if (step.collective == Collective::Barrier) call.bytes = 0;
  if (!bringsParts) completeCall(call, ranks, rank);
  if (!hasFailed_) chooseAlgorithm(parts_, shape, call).launch(*this, call);
}

void TeamLauncher::poison(char* out, uint64_t bytes, Stream stream) {
  if (!shape().onGpu) return detail::poison(out, bytes);
  KernelCall arguments = argumentsOf({.out = out, .outBytes = bytes});
  const PoisonKernel kernel;
  parts_.executor.launch(findPoisonKernel(), {1, PoisonKernel::kThreads, false}, stream, queues_, arguments, &kernel);
}

char* TeamLauncher::allocate(size_t bytes, const void* content, size_t contentBytes) {
  const Buffer buffer(parts_.info.device, std::max(bytes, contentBytes));
  parts_.executor.keepPastEnd(buffer);
  if (contentBytes > 0) copyWith(parts_.info.device, buffer.data(), content, contentBytes);
  return static_cast<char*>(buffer.data());
}

Placement TeamLauncher::placementOf(const char* input, uint64_t bytes) const {
  Placement placement{};
  const std::shared_ptr<const Window> window = input != nullptr ? parts_.windows.around(input, bytes) : nullptr;
  if (!window) return placement;
  placement.window = window->id();
  placement.offset = input - window->data();
  for (int rank = 0; rank < shape().ranks; ++rank) placement.base[rank] = window->base(rank);
  return placement;
}

Pipe TeamLauncher::networkPipe(int peer, bool sends, PipeKind kind, uint64_t bytes) {
  if (peer < 0 || peer >= parts_.info.ranks() || parts_.island.has(peer)) {
    throwInvalid("rank {} is on no other island", peer);
  }
  return parts_.networkProxy->pipeFor(peer, sends, kind, bytes);
}

void TeamLauncher::launchOnGpu(const CheckedCall& call, Grid grid, GpuKernel kernel, const void* body) {
  if (grid.blocks > shape().maxBlocks) throwInvalid("a kernel has {} blocks, above the team's budget", grid.blocks);
  if (hasFault()) return;
  KernelCall arguments = argumentsOf(call);
  grid.isGated = needsGate(call, grid);
  hasBegunEpoch_ |= grid.beginsEpoch;
  parts_.executor.launch(kernel, grid, call.stream, queues_, arguments, body);
  ++launches_;
}

bool TeamLauncher::needsGate(const CheckedCall& call, Grid grid) const {
  if (!grid.beginsEpoch || grid.blocks <= Grid::kMostBlocksWithoutGate || view().size == 1) return false;
  // A gate would wait for the kernel that this one is to overlap.
  if (call.overlap.startsEarly) return false;
  if (grid.isGated || (isLargeCall_ && !hasBegunEpoch_)) return true;
  // After the first kernel the island's members have all come, but another island may still hold them up.
  const bool mayWaitLong = !hasBegunEpoch_ || shape().islands > 1;
  return mayWaitLong && grid.blocks > shape().maxUngatedBlocks;
}

void TeamLauncher::runOnCpu(const CheckedCall& call, CpuKernel kernel, const void* body) {
  if (hasFault()) return;
  ++launches_;
  const StrictFloatingPoint strict;
  hasFailed_ = !kernel(view(), argumentsOf(call), body);
  if (hasFailed_) parts_.domain.awaitRecord();
}

bool TeamLauncher::driveNetwork(const Transfers& transfers, const std::function<bool()>& wait) {
  return parts_.networkProxy != nullptr ? parts_.networkProxy->drive(transfers, wait) : wait();
}

void TeamLauncher::advanceNetwork() {
  if (parts_.networkProxy != nullptr) parts_.networkProxy->tryAdvance();
}

KernelCall TeamLauncher::argumentsOf(const CheckedCall& call) {
  const Scalar scalar = call.scalar.value_or(Scalar());
  return {.in = call.in,
          .out = call.out,
          .bytes = call.outBytes,
          .signature = call.signature,
          .rule = call.rule,
          .type = call.type,
          .captured = false,
          .hasFailed = hasFailed_,
          .scales = call.scalar.has_value(),
          .overlap = call.overlap,
          .scalarAddress = static_cast<const char*>(scalar.address),
          .scalarBits = scalar.bits,
          .localProgress = &cpuProgress_};
}

}  // namespace weft::detail
