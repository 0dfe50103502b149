#include "experts/algorithm.hpp"

#include <algorithm>

#include "experts/kernels.hpp"

namespace weft::detail::experts {

namespace {

uint32_t blocksFor(uint64_t bytes, uint32_t least, const TeamShape& shape) {
  constexpr uint64_t kBytesPerBlock = 4 << 10;
  return static_cast<uint32_t>(
      inPairs(std::min<uint64_t>(std::max<uint64_t>(bytes / kBytesPerBlock, least), shape.maxBlocks)));
}

/// The bytes that a half of a call copies or sums, and the blocks that it needs besides.
struct Work {
  uint64_t bytes;
  uint32_t leastBlocks = 1;
};

std::vector<Part> partsFor(const Step& step, Work sent, Work finished, bool mayShareWait, const TeamShape& shape) {
  const uint32_t sending = step.has(kSend) ? blocksFor(sent.bytes, sent.leastBlocks, shape) : 1;
  const uint32_t finishing = blocksFor(finished.bytes, finished.leastBlocks, shape);
  const uint64_t bytes = std::max(sent.bytes, finished.bytes);
  const uint32_t both = std::max(sending, finishing);
  if (step.has(kFinish) && both == 1) return {{step.phases, 1}};
  // A mask that one block sets must hold for all, so they cannot wait side by side.
  const bool mayAllWait =
      mayShareWait && step.has(kSend) && step.space.masks == nullptr && bytes < Grid::kLeastGatedBytes;
  const uint32_t waiting = bytes <= 512 << 10 ? Grid::cutIfNear(both, shape.maxMessageBlocks) : both;
  if (step.has(kFinish) && mayAllWait && waiting <= shape.maxMessageBlocks) return {{step.phases, waiting}};

  std::vector<Part> parts;
  if (step.mayWaitForCredit && sending > 1) parts.push_back({kOpen, 1});
  parts.push_back({step.phases & ~kFinish, sending});
  if (step.has(kFinish)) parts.push_back({kFinish, finishing});
  return parts;
}

template <bool kIsDirect, class GivenStep>
void launchKernel(Launcher& launcher, const CheckedCall& call, const GivenStep& step, uint32_t blocks) {
  const StepKernel<GivenStep, kIsDirect> kernel{step};
  static_assert(sizeof kernel <= 3072, "a kernel's arguments take at most 4 KiB");
  if (!launcher.shape().onGpu) return launcher.launchOnCpu<NoMath>(call, kernel);
  launcher.launchOnGpu(call, {.blocks = blocks, .threads = kBlockThreads, .beginsEpoch = false},
                       findKernel<GivenStep, kIsDirect>(), &kernel);
}

template <class GivenStep>
void launchParts(Launcher& launcher, const CheckedCall& call) {
  GivenStep step = stepOf<GivenStep>(call);
  if (step.has(kOpen)) {
    // A graph may be replayed at any time, so the order of the host's calls holds only within one capture.
    const uint64_t capture = launcher.captureOf(call.stream);
    step.mayWaitForCredit |= std::exchange(*submissionOf<GivenStep>(call).lastCapture, capture) != capture;
  }
  TeamShape shape = launcher.shape();
  if (!shape.onGpu) shape.maxBlocks = 1;
  for (const Part& part : partsOf(step, shape)) {
    step.phases = part.phases;
    if (shape.onGpu && step.space.isDirect) {
      launchKernel<true>(launcher, call, step, part.blocks);
    } else {
      launchKernel<false>(launcher, call, step, part.blocks);
    }
  }
}

class ExpertAlgorithm final : public Algorithm {
 public:
  explicit ExpertAlgorithm(const Collectives& own)
      : Algorithm({.name = "experts", .collectives = {own.dispatch, own.combine, own.count}, .spansIslands = true}) {}

  void prepare(Launcher& launcher) override {
    if (!launcher.shape().onGpu || launcher.shape().isOnlyForMessages) return;
    for (const GpuKernel kernel :
         {findKernel<DispatchStep, false>(), findKernel<DispatchStep, true>(), findKernel<CombineStep, false>(),
          findKernel<CombineStep, true>(), findKernel<CountStep, false>()}) {
      launcher.load(kernel);
    }
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    if (call.arguments == nullptr) throw Error("only an ExpertBuffer makes this call", ErrorCode::InvalidUsage);
    if (call.collective == collectives().dispatch) return launchParts<DispatchStep>(launcher, call);
    if (call.collective == collectives().combine) return launchParts<CombineStep>(launcher, call);
    const auto step = stepOf<CountStep>(call);
    const uint64_t bytes = uint64_t{step.routing.tokens} * step.ranks * sizeof(int64_t);
    launchKernel<false>(launcher, call, step,
                        blocksFor(bytes, countingBlocks(step.routing, step.ranks), launcher.shape()));
  }
};

[[maybe_unused]] const Collectives& kRegistered = collectives();

}  // namespace

const Collectives& collectives() {
  static const Collectives kOwn = [] {
    const auto add = [](const char* name) { return registerCollective({name, Parts::None, Parts::None}); };
    const Collectives own{add("expertDispatch"), add("expertCombine"), add("countRouting")};
    registerAlgorithm([own] { return std::make_unique<ExpertAlgorithm>(own); });
    return own;
  }();
  return kOwn;
}

std::vector<Part> partsOf(const DispatchStep& step, const TeamShape& shape) {
  const bool isInPlace = step.layout == ExpertLayout::InPlace;
  const Work sent{uint64_t{step.routing.tokens} * step.rowBytes,
                  isInPlace ? 1 : countingBlocks(step.routing, step.space.ranks)};
  // Other ranks may send more than this one, so only the output's size says how much there is to copy.
  const bool copiesRows = !isInPlace || step.space.spansIslands();
  const Work finished{uint64_t{step.capacity} * (copiesRows ? step.rowBytes : step.routing.choices * sizeof(Choice))};
  return partsFor(step, sent, finished, isInPlace || step.hasSmallPlan(), shape);
}

std::vector<Part> partsOf(const CombineStep& step, const TeamShape& shape) {
  const Work sent{step.has(kSend) && step.sendsRows() ? uint64_t{step.capacity} * step.rowBytes : 0};
  return partsFor(step, sent, {uint64_t{step.routing.tokens} * step.rowBytes}, true, shape);
}

}  // namespace weft::detail::experts
