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
      const uint32_t words = steps.wordCount();
      if (mine.first >= words) return true;
      steps.broadcast(steps.rank() * words + mine.first, steps.firstWord());
      WEFT_NO_UNROLL
      for (uint32_t i = mine.first + mine.step; i < words; i += mine.step)
        steps.broadcast(steps.rank() * words + i, steps.load(i));

      uint2 word = steps.firstWord();
      WEFT_NO_UNROLL
      for (uint32_t i = mine.first;; word = steps.load(i)) {
        if (!steps.reduceColumn(i, words, word)) return false;
        steps.store(i, word);
        i += mine.step;
        if (i >= words) return true;
      }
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
