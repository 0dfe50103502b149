#pragma once

// Makes a team's kernels of the steps. They begin no epoch, since the buffer has its own protocol, which spans islands.

#include <weft/device/team/local_kernel.hpp>

#include "experts/combine.hpp"
#include "experts/dispatch.hpp"

namespace weft::detail::experts {

// These three run a step's phases. False on a fault.

template <class Threads>
WEFT_DEVICE_INLINE bool runStep(const DispatchStep& step, const Launch& launch, RowList& list) {
  return DispatchCall<Threads>(step, launch, list).run();
}
template <class Threads>
WEFT_DEVICE_INLINE bool runStep(const CombineStep& step, const Launch& launch, RowList& list) {
  return CombineCall<Threads>(step, launch, list).run();
}
template <class Threads>
WEFT_DEVICE_INLINE bool runStep(const CountStep& step, const Launch& /*launch*/, RowList& /*list*/) {
  step.run<Threads>();
  return true;
}

template <class GivenStep>
struct StepKernel {
  static constexpr uint32_t kThreads = kBlockThreads;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    WEFT_SHARED RowList lists[WEFT_ON_GPU ? kThreads / kWarpLanes : 1];
    return around(team, call, [&](const Launch& launch) {
      return runStep<DeviceThreads>(step, launch, lists[DeviceThreads::thread() / DeviceThreads::kLanes]);
    });
  }

  template <class Run>
  WEFT_DEVICE_INLINE bool around(const TeamView& team, const KernelCall& call, Run run) const {
    const LocalKernel local(team, call, LocalKernel::loadEpoch(team, call));
    // A fault may come between two threads' looks, and they must take the same way.
    const bool isSound = Block::all(local.isHealthy()) && run(Launch{team.watch(team.rank), call.signature});
    return local.end(isSound, [&] {
      for (const Range& output : step.outputs) poison(output.data, output.bytes);
    });
  }

  GivenStep step;
};

/// kernels.cu has them.
template <class GivenStep>
GpuKernel findKernel();

}  // namespace weft::detail::experts
