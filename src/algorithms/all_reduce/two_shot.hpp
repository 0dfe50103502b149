#pragma once

#include "algorithms/all_reduce/packet_steps.hpp"

namespace weft::detail {

/// Each rank reduces one slice and sends the result to all: two crossings, and less traffic.
struct TwoShotKernel {
  static constexpr uint32_t kThreads = kMaxPacketThreads;
  static constexpr bool kHasFixedRanks = true;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    const PacketSteps<Math> steps(team, call, math);
    return steps.run([&steps](Portion mine) {
      const uint32_t slice = steps.sliceWords();
      const uint32_t results = steps.ranks() * slice;
      const auto share = [&](uint32_t word, uint2 result) {
        steps.broadcast(results + word, result);
        steps.store(word, result);
      };
      if (!steps.reduceOwnSlice(mine, share)) return false;
      WEFT_NO_UNROLL
      for (uint32_t i = mine.first; i < slice; i += mine.step) {
        const auto keep = [&](int rank, uint2 word) {
          if (rank != steps.rank()) steps.store(rank * slice + i, word);
        };
        if (!steps.receiveColumn(results + i, slice, keep)) return false;
      }
      return true;
    });
  }
};

#if !WEFT_COMPILES_KERNELS

class TwoShotAllReduce final : public Algorithm {
 public:
  TwoShotAllReduce()
      : Algorithm(
            {.name = "two-shot", .collectives = {Collective::AllReduce, Collective::Barrier}, .appliesScalar = true}) {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (2 * roundUp<uint64_t>(wordsIn(call.bytes), shape.ranks) > Scratch::kPackets) return Support::None;
    return call.bytes <= PacketLimits::of(shape).twoShot ? Support::ByDefault : Support::OnRequest;
  }
  void prepare(Launcher& launcher) override { loadReducingKernels<TwoShotKernel>(launcher); }
  void launch(Launcher& launcher, const CheckedCall& call) override {
    launchPackets<TwoShotKernel>(launcher, call, divideUp<uint64_t>(wordsIn(call.bytes), launcher.shape().ranks));
  }
};

#endif

}  // namespace weft::detail
