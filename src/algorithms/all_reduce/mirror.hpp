#pragma once

// The CPU's all-reduce for small messages. Each rank copies its input to its own workspace and reduces everyone's. The
// call header is the signal, so there is one crossing, and no flag takes room in the data's cache lines.
//
// It relies on a CPU's packets being released and acquired, so it is not for GPUs.

#include "algorithms/common/launch.hpp"

namespace weft::detail {

struct MirrorKernel {
  static constexpr uint32_t kMaxBytes = 1 << 20;

  uint64_t workspace;

  bool operator()(const TeamView& team, const KernelCall& call, const CpuMath& math) const {
    const Epoch epoch = Epoch::begin(team, call);
    const auto bytes = static_cast<uint32_t>(call.bytes);
    const auto mirrorOf = [&](int rank) {
      return TeamView::workspaceIn<char>(team.scratch[rank], workspace) + epoch.half() * kMaxBytes;
    };
    if (epoch.healthy) {
      if (call.scales) {
        math.scale(call, {mirrorOf(team.rank), call.in, bytes});
      } else if (bytes > 0) {
        std::memcpy(mirrorOf(team.rank), call.in, bytes);
      }
      sendHeaders(team, call, nullptr, epoch);
      // The last rank to come then waits for the headers and for short inputs at once.
      for (uint32_t at = 0; at < smaller(bytes, 256U); at += 64) {
        forEachPeer(team, [&](int peer) {
          __builtin_prefetch(mirrorOf(peer) + at);
          return true;
        });
      }
    }
    const bool ok = epoch.healthy && checkSameCall(team, call, epoch);
    if (ok) {
      const auto input = [&](int rank) { return rank == team.rank && !call.scales ? call.in : mirrorOf(rank); };
      math.reduceInto(team.size, input, team.rank, call.out, bytes);
    }
    return endCall(team, call, epoch, ok);
  }
};

class MirrorAllReduce final : public Algorithm {
 public:
  MirrorAllReduce()
      : Algorithm(
            {.name = "mirror", .collectives = {Collective::AllReduce, Collective::Barrier}, .appliesScalar = true}) {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (shape.onGpu || call.bytes > MirrorKernel::kMaxBytes) return Support::None;
    return call.bytes <= (shape.ranks <= 2 ? 4 : 8) * kKiB ? Support::ByDefault : Support::OnRequest;
  }
  std::vector<Workspace> workspaces(bool onGpu) const override {
    return {{kName, onGpu ? 0 : 2 * MirrorKernel::kMaxBytes}};
  }
  void prepare(Launcher& launcher) override { kernel_ = {launcher.offsetOf({kName, 0})}; }
  void launch(Launcher& launcher, const CheckedCall& call) override { launcher.launchOnCpu<CpuMath>(call, kernel_); }

 private:
  static constexpr std::string_view kName = "mirror";

  MirrorKernel kernel_{};
};

}  // namespace weft::detail
