#pragma once

#include "algorithms/all_reduce/packet_steps.hpp"

namespace weft::detail {

/// Every rank sends its whole input to every peer, and reduces all of them: one crossing.
struct OneShotKernel {
  static constexpr uint32_t kThreads = kMaxPacketThreads;
  static constexpr bool kHasFixedRanks = true;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    const PacketSteps<Math> steps(team, call, math);
    return steps.run([&steps](Portion mine) {
      return steps.reduceAll(mine, [&](uint32_t word, uint2 result) { steps.store(word, result); });
    });
  }
};

#if !WEFT_COMPILES_KERNELS

class OneShotAllReduce final : public Algorithm {
 public:
  OneShotAllReduce()
      : Algorithm(
            {.name = "one-shot", .collectives = {Collective::AllReduce, Collective::Barrier}, .appliesScalar = true}) {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (wordsIn(call.bytes) * shape.ranks > Scratch::kPackets) return Support::None;
    return call.bytes <= PacketLimits::of(shape).oneShot ? Support::ByDefault : Support::OnRequest;
  }
  void prepare(Launcher& launcher) override { loadReducingKernels<OneShotKernel>(launcher); }
  void launch(Launcher& launcher, const CheckedCall& call) override {
    launchPackets<OneShotKernel>(launcher, call, wordsIn(call.bytes));
  }
};

#endif

}  // namespace weft::detail
