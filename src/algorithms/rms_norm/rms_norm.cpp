#include "algorithms/rms_norm/rms_norm.hpp"

#include "algorithms/rms_norm/kernels.hpp"

namespace weft::detail {

namespace {

constexpr std::array kNormTypes{DataType::Float16, DataType::BFloat16, DataType::Float32};

NormArguments normArgumentsOf(const CheckedCall& call) {
  const auto& norm = *static_cast<const RmsNorm*>(call.arguments);
  return {norm, call.bytes / sizeOf(call.type) / norm.hidden};
}

Grid gridForRows(const TeamShape& shape, uint64_t rows, uint64_t hidden) {
  if (!shape.onGpu) return {1, 1};
  const auto threads = roundUp<uint64_t>(divideUp<uint64_t>(hidden, kNormUnit), kWarpLanes);
  return {static_cast<uint32_t>(inPairs(std::clamp<uint64_t>(rows, 1, shape.maxBlocks))),
          static_cast<uint32_t>(std::min<uint64_t>(threads, kNormThreads))};
}

class OneShotNorm final : public Algorithm {
 public:
  OneShotNorm() : Algorithm({.name = "one-shot", .collectives = {Collective::AllReduceRmsNorm}}) {}

  // Ranks that disagree on the hidden size must still make the same choice, to find that out.
  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (shape.isOnlyForMessages || (wordsIn(call.bytes) + 1) * shape.ranks > Scratch::kPackets) return Support::None;
    return shape.onGpu && call.bytes <= PacketLimits::of(shape).oneShot ? Support::ByDefault : Support::OnRequest;
  }

  void prepare(Launcher& launcher) override {
    if (!launcher.shape().onGpu || launcher.shape().isOnlyForMessages) return;
    for (const DataType type : kNormTypes) {
      withFloatFormat(type, [&](auto format) { launcher.load(findOneShotNormKernel<decltype(format)>()); });
    }
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    withFloatFormat(call.type, [&](auto format) { launchAs<decltype(format)>(launcher, call); });
  }

 private:
  /// Rows are padded to whole units, so many short ones may take several kernels.
  template <class Format>
  static void launchAs(Launcher& launcher, const CheckedCall& call) {
    const TeamShape& shape = launcher.shape();
    OneShotNormKernel<Format> kernel{normArgumentsOf(call), 0, 0};
    const uint64_t hidden = kernel.arguments.norm.hidden;
    const uint64_t rowWords = divideUp<uint64_t>(hidden, kNormUnit) * RowNorm<Format>::kUnitWords;
    do {
      kernel.first = kernel.end;
      kernel.end = std::min(kernel.first + Scratch::kPackets / shape.ranks / rowWords, kernel.arguments.tokens);
      if (shape.onGpu) {
        launcher.launchOnGpu(call, gridForRows(shape, kernel.end - kernel.first, hidden),
                             findOneShotNormKernel<Format>(), &kernel);
      } else {
        launcher.launchOnCpu<CpuMath>(call, kernel);
      }
    } while (kernel.end < kernel.arguments.tokens);
  }
};

class TwoStepNorm final : public Algorithm {
 public:
  TwoStepNorm()
      : Algorithm({.name = "two-step", .collectives = {Collective::AllReduceRmsNorm}, .spansIslands = true}) {}

  Support supports(const TeamShape& shape, const CheckedCall& /*call*/) const override {
    return shape.isOnlyForMessages ? Support::None : Support::ByDefault;
  }
  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kExtremes}; }

  void prepare(Launcher& launcher) override {
    if (!launcher.shape().onGpu || launcher.shape().isOnlyForMessages) return;
    launcher.load(findCopyingKernel<ExtremesKernel>());
    for (const DataType type : kNormTypes) {
      withFloatFormat(type, [&](auto format) { launcher.load(findCopyingKernel<NormKernel<decltype(format)>>()); });
    }
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    const NormArguments arguments = normArgumentsOf(call);
    CheckedCall sum = call;
    sum.collective = Collective::AllReduce;
    sum.arguments = nullptr;
    launcher.run(sum);
    const uint64_t* extremes =
        launcher.shape().islands > 1 ? findExtremes(launcher, call, arguments.agreed()) : nullptr;
    withFloatFormat(call.type, [&](auto format) {
      launchCopying(launcher, call, gridForRows(launcher.shape(), arguments.tokens, arguments.norm.hidden),
                    NormKernel<decltype(format)>{arguments, extremes});
    });
  }

 private:
  static constexpr Workspace kExtremes{"rms-norm", 2 * sizeof(uint64_t)};

  /// A header reaches only the island, and a signature has no room for more.
  static const uint64_t* findExtremes(Launcher& launcher, const CheckedCall& call, uint64_t agreed) {
    auto* extremes = TeamView::workspaceIn<uint64_t>(launcher.view().own, launcher.offsetOf(kExtremes));
    launchCopying(launcher, call, {.blocks = 1, .threads = ExtremesKernel::kThreads, .beginsEpoch = false},
                  ExtremesKernel{extremes, agreed});
    launcher.run({.collective = Collective::AllReduce,
                  .in = reinterpret_cast<const char*>(extremes),
                  .out = reinterpret_cast<char*>(extremes),
                  .bytes = kExtremes.bytes,
                  .type = DataType::UInt64,
                  .op = ReduceOp::Max,
                  .stream = call.stream,
                  .signature = call.signature});
    return extremes;
  }
};

}  // namespace

std::unique_ptr<Algorithm> makeOneShotNorm() { return std::make_unique<OneShotNorm>(); }
std::unique_ptr<Algorithm> makeTwoStepNorm() { return std::make_unique<TwoStepNorm>(); }

}  // namespace weft::detail
