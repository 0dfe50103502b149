#pragma once

// Makes a team's kernels of the steps. They begin no epoch, since the buffer has its own protocol, which spans islands.

#include <weft/device/team/local_kernel.hpp>

#include "experts/combine.hpp"
#include "experts/dispatch.hpp"

namespace weft::detail::experts {

template <class Threads>
struct CountCall {
  WEFT_DEVICE_INLINE bool run(const Launch& launch) const {
    countAll<Threads>(step, shared.words);
    return launch.isHealthy;
  }

  const CountStep& step;
  SharedMemory shared;
};

/// It is made of a step and the shared memory. Its `run` runs the step's phases, and returns false on a fault.
template <class Threads, bool kIsDirect, class GivenStep>
using CallOf = std::conditional_t<
    std::is_same_v<GivenStep, DispatchStep>, DispatchCall<Threads, kIsDirect>,
    std::conditional_t<std::is_same_v<GivenStep, CombineStep>, CombineCall<Threads, kIsDirect>, CountCall<Threads>>>;

template <class GivenStep, bool kIsDirect>
struct StepKernel {
  static constexpr uint32_t kThreads = kBlockThreads;

  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, NoMath /*math*/) const {
    WEFT_SHARED RowList lists[DeviceThreads::kWarps];
    WEFT_SHARED uint32_t words[SharedMemory::kWords];
    CallOf<DeviceThreads, kIsDirect, GivenStep> own{step,
                                                    {lists[DeviceThreads::thread() / DeviceThreads::kLanes], words}};
    return around(team, call, [&](const Launch& launch) { return own.run(launch); });
  }

  template <class Run>
  WEFT_DEVICE_INLINE bool around(const TeamView& team, const KernelCall& call, Run run) const {
    const LocalKernel local(team, call, LocalKernel::loadEpoch(team, call));
    return local.end(run(Launch{team.watch(team.rank), call.signature, local.isHealthy()}), [&] {
      WEFT_NO_UNROLL
      for (const Range& output : step.outputs) poison(output.data, output.bytes);
    });
  }

  GivenStep step;
};

/// kernels.cu has them.
template <class GivenStep, bool kIsDirect>
GpuKernel findKernel();

}  // namespace weft::detail::experts
