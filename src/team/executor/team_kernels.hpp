#pragma once

// The two kernels that a team needs whatever its algorithms.

#include <weft/device/team/kernel.hpp>
#include <weft/device/team/local_kernel.hpp>

namespace weft::detail {

/// One warp waits until every peer has come to the call, so that the call's own kernel, which follows, does not hold
/// its multiprocessors meanwhile. Peers need no gate of their own: the header that they send anyway opens this one.
///
/// A fault leaves its record, and the next kernel finds that.
struct GateKernel {
  static constexpr uint32_t kThreads = kWarpLanes;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    const Epoch epoch = Epoch::begin(team, call);
    if (!epoch.healthy) return false;
    if (Block::isLeader()) storeRelaxed(&team.local->progress.gated, epoch.number);
    sendHeaders(team, call, nullptr, epoch);
    return forEachPeer(team, [&](int peer) {
      uint64_t signature[1];
      return readHeader(team, call, epoch, peer, signature);
    });
  }
};

/// Takes the place of a call once the host knows of a fault.
struct PoisonKernel {
  static constexpr uint32_t kThreads = kBulkThreads;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    return LocalKernel(team, call, LocalKernel::loadEpoch(team, call)).end(false, [] {});
  }
};

GpuKernel findGateKernel();
GpuKernel findPoisonKernel();

}  // namespace weft::detail
