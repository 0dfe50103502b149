#include "experts/algorithm.hpp"

#include <algorithm>

#include "experts/kernels.hpp"

namespace weft::detail::experts {

namespace {

uint32_t blocksFor(uint64_t bytes, const TeamShape& shape) {
  constexpr uint64_t kBytesPerBlock = 8 << 10;
  return static_cast<uint32_t>(inPairs(std::clamp<uint64_t>(bytes / kBytesPerBlock, 1, shape.maxBlocks)));
}

/// The kernels of the sending half, and the wait, which goes with the last of them.
std::vector<Part> partsUpToWait(const Step& step, uint32_t blocks) {
  const uint32_t phases = step.phases & ~kFinish;
  if (!step.has(kSend)) return {{phases, 1}};
  if (step.followsItsKind && blocks > 1) return {{kOpen, 1}, {phases, blocks}};
  return {{phases, blocks}};
}

template <class GivenStep>
void launchKernel(Launcher& launcher, const CheckedCall& call, const GivenStep& step, uint32_t blocks) {
  const StepKernel<GivenStep> kernel{step};
  static_assert(sizeof kernel <= 3072, "a kernel's arguments take at most 4 KiB");
  if (!launcher.shape().onGpu) return launcher.launchOnCpu<NoMath>(call, kernel);
  launcher.launchOnGpu(call, {.blocks = blocks, .threads = kBlockThreads, .beginsEpoch = false},
                       findKernel<GivenStep>(), &kernel);
}

template <class GivenStep>
void launchParts(Launcher& launcher, const CheckedCall& call) {
  GivenStep step = stepOf<GivenStep>(call);
  TeamShape shape = launcher.shape();
  if (!shape.onGpu) shape.maxBlocks = 1;
  for (const Part& part : partsOf(step, shape)) {
    step.phases = part.phases;
    launchKernel(launcher, call, step, part.blocks);
  }
}

class ExpertAlgorithm final : public Algorithm {
 public:
  explicit ExpertAlgorithm(const Collectives& own)
      : Algorithm({.name = "experts", .collectives = {own.dispatch, own.combine, own.count}, .spansIslands = true}) {}

  void prepare(Launcher& launcher) override {
    if (!launcher.shape().onGpu || launcher.shape().isOnlyForMessages) return;
    for (const GpuKernel kernel : {findKernel<DispatchStep>(), findKernel<CombineStep>(), findKernel<CountStep>()}) {
      launcher.load(kernel);
    }
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    if (call.arguments == nullptr) throw Error("only an ExpertBuffer makes this call", ErrorCode::InvalidUsage);
    if (call.collective == collectives().dispatch) return launchParts<DispatchStep>(launcher, call);
    if (call.collective == collectives().combine) return launchParts<CombineStep>(launcher, call);
    const auto step = stepOf<CountStep>(call);
    const uint32_t warps = step.routing.experts + step.ranks;
    launchKernel(launcher, call, step,
                 std::min(divideUp(warps, kBlockThreads / kWarpLanes), launcher.shape().maxBlocks));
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
  const Space& space = step.space;
  const bool isInPlace = step.layout == ExpertLayout::InPlace;
  const uint64_t copies = std::min(step.routing.choices, space.ranks);
  // Counting takes a warp for each expert, which costs about as much as half a KiB of a row.
  const uint64_t counting = isInPlace ? 0 : (uint64_t{step.routing.experts} + space.ranks) << 9U;
  std::vector<Part> parts =
      partsUpToWait(step, blocksFor(step.routing.tokens * copies * step.rowBytes / 2 + counting, shape));
  if (!step.has(kFinish)) return parts;

  // Other ranks may send more than this one, so only the output's size says how much there is to copy.
  const bool copiesRows = !isInPlace || space.spansIslands();
  const uint32_t blocks = blocksFor(uint64_t{step.capacity} * (copiesRows ? step.rowBytes : sizeof(Choice)), shape);
  if (blocks == 1) {
    parts.back().phases |= kFinish;
  } else {
    parts.push_back({kFinish, blocks});
  }
  return parts;
}

std::vector<Part> partsOf(const CombineStep& step, const TeamShape& shape) {
  constexpr uint64_t kLeastGatedBytes = 32 << 20;
  const uint64_t sent = step.has(kSend) && step.sendsRows() ? uint64_t{step.capacity} * step.rowBytes : 0;
  const uint64_t summed = uint64_t{step.routing.tokens} * step.rowBytes;
  const uint32_t sending = blocksFor(sent, shape);
  const uint32_t summing = blocksFor(2 * summed, shape);
  const uint32_t both = std::max(sending, summing);
  // A mask that one block sets must hold for all, so they cannot wait side by side.
  const bool mayAllWait = step.has(kSend) && step.space.masks == nullptr && both <= shape.maxMessageBlocks &&
                          std::max(sent, summed) < kLeastGatedBytes;
  if (step.has(kFinish) && (both == 1 || mayAllWait)) return {{step.phases, both}};
  std::vector<Part> parts = partsUpToWait(step, sending);
  if (step.has(kFinish)) parts.push_back({kFinish, summing});
  return parts;
}

}  // namespace weft::detail::experts
