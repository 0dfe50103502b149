#include "algorithms/rms_norm/rms_norm.hpp"

#include <bit>
#include <numeric>

#include "algorithms/rms_norm/bulk_norm.hpp"
#include "algorithms/rms_norm/packet_norm.hpp"
#include "algorithms/rms_norm/two_step_norm.hpp"

namespace weft::detail {

namespace {

constexpr std::array kNormTypes{DataType::Float16, DataType::BFloat16, DataType::Float32};

uint64_t rowBytesOf(const CheckedCall& call) {
  return static_cast<const RmsNorm*>(call.arguments)->hidden * sizeOf(call.type);
}

bool hasWholeVectors(const CheckedCall& call) {
  const auto& norm = *static_cast<const RmsNorm*>(call.arguments);
  const uint64_t all = addressOf(call.in) | addressOf(call.out) | addressOf(norm.residual) |
                       addressOf(norm.residualOut) | addressOf(norm.weight) | rowBytesOf(call);
  return all % sizeof(uint4) == 0;
}

/// For blocks that have `rows` each to take.
template <class Layout>
NormArguments argumentsFor(const CheckedCall& call, uint64_t rows) {
  NormArguments arguments = normArgumentsOf(call);
  const uint32_t warps = std::min(divideUp(arguments.rowBytes, Layout::kBytesOfGpuWarp), Layout::kWarps);
  const uint32_t shift = std::bit_width(warps - 1);
  const auto atOnce = static_cast<uint32_t>(std::clamp<uint64_t>(rows, 1, Layout::kWarps >> shift));
  arguments.sharing = {.warps = warps, .shift = shift, .passBytes = atOnce * arguments.rowBytes};
  return arguments;
}

/// Blocks that take a call's rows in turn.
struct RowGrid {
  /// It has at least the blocks and the threads of `least`.
  template <class Layout>
  static RowGrid of(const TeamShape& shape, const CheckedCall& call, Grid least = {1, 1}) {
    const uint64_t rows = call.bytes / rowBytesOf(call);
    // As in `packetGrid`, a small call keeps few multiprocessors from the user's kernels.
    const uint64_t wanted = std::min(rows, divideUp(call.bytes, 8 * kKiB));
    const uint64_t even = wanted + (inPairs(wanted) != wanted ? 1 : 0);
    auto blocks = static_cast<uint32_t>(inPairs(std::clamp<uint64_t>(even, least.blocks, shape.maxBlocks)));
    if (call.bytes <= 256 * kKiB) blocks = Grid::cutIfNear(blocks, shape.maxUngatedBlocks);
    const NormArguments arguments = argumentsFor<Layout>(call, divideUp<uint64_t>(rows, blocks));
    const auto [warps, shift, passBytes] = arguments.sharing;
    const uint32_t threads =
        (Layout::kSparedWarps + ((passBytes / arguments.rowBytes - 1) << shift) + warps) * kWarpLanes;
    return {shape.onGpu ? Grid{blocks, std::max(threads, least.threads)} : Grid{1, 1}, arguments};
  }

  Grid grid;
  NormArguments arguments;
};

/// The all-reduce's, but for ranks that share a GPU. There one-shot gains little, since its packets to the rank itself
/// take as long as a second crossing. And two-shot goes on for longer, until the bulk kernel has enough rows.
PacketLimits limitsOf(TeamShape shape) {
  if (shape.link != TeamShape::Link::SameGpu || shape.ranks <= 2) return PacketLimits::of(shape);
  const uint64_t oneShot = PacketLimits::of(shape).oneShot / 8;
  shape.link = TeamShape::Link::PeerAccess;
  return {.ranks = shape.ranks, .oneShot = oneShot, .twoShot = PacketLimits::of(shape).twoShot};
}

/// Over PCIe a second kernel costs little beside the crossing, and a packet to oneself would cross too.
bool paysToFuse(const TeamShape& shape) { return shape.onGpu && shape.link != TeamShape::Link::HostMemory; }

/// 0 for the general kernel.
int fixedRanksOfNorm(const TeamShape& shape, const CheckedCall& call) {
  return call.type != DataType::Float32 && hasWholeVectors(call) ? fixedRanksFor(call, shape.ranks) : 0;
}

template <template <class> class Body>
void loadFusedKernels(Launcher& launcher) {
  if (!launcher.shape().onGpu || launcher.shape().isOnlyForMessages) return;
  for (const DataType type : kNormTypes) {
    for (const int ranks : {0, 2, 4, 8}) launcher.load(findFusedNormKernel<Body>(type, ranks));
  }
}

template <template <class> class Body, class... Members>
void launchFused(Launcher& launcher, const CheckedCall& call, Grid grid, int fixedRanks, const Members&... members) {
  withFloatFormat(call.type, [&](auto format) {
    const Body<decltype(format)> body{members...};
    if (!launcher.shape().onGpu) return launcher.launchOnCpu<CpuMath>(call, body);
    launcher.launchOnGpu(call, grid, findFusedNormKernel<Body>(call.type, fixedRanks), &body);
  });
}

class PacketNorm final : public Algorithm {
 public:
  explicit PacketNorm(bool isTwoShot)
      : Algorithm({.name = isTwoShot ? "two-shot" : "one-shot", .collectives = {Collective::AllReduceRmsNorm}}),
        isTwoShot_(isTwoShot) {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    if (shape.isOnlyForMessages || (isTwoShot_ && shape.ranks <= 2)) return Support::None;
    const uint64_t words = wordsIn(call.bytes);
    const uint64_t inputs = shape.ranks == 2 ? 0 : sharedWords(shape, words) * shape.ranks;
    const bool rowsSuit =
        rowBytesOf(call) % sizeof(uint4) == 0 && rowBytesOf(call) <= PacketLayouts::Long::kBytesOfGpuBlock;
    if (!rowsSuit || words == 0 || inputs + words > Scratch::kPackets) return Support::None;
    const PacketLimits limits = limitsOf(shape);
    const bool isFastest = call.bytes <= (isTwoShot_ ? limits.twoShot : limits.oneShot);
    return paysToFuse(shape) && isFastest ? Support::ByDefault : Support::OnRequest;
  }

  void prepare(Launcher& launcher) override {
    loadFusedKernels<PairNormKernel>(launcher);
    loadFusedKernels<PacketNormKernel>(launcher);
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    const TeamShape& shape = launcher.shape();
    Grid forSums{1, 1};
    if (shape.ranks != 2) forSums = packetGrid(shape, sharedWords(shape, wordsIn(call.bytes)), call.bytes);
    forSums.threads = std::min(forSums.threads, PacketLayouts::kThreads);
    const int fixedRanks = fixedRanksOfNorm(shape, call) == shape.ranks ? shape.ranks : 0;

    RowGrid rows = RowGrid::of<PacketLayouts::Short>(shape, call, forSums);
    const bool isShort = fixedRanks != 0 && rows.arguments.rowBytes <= PacketLayouts::Short::kBytesOfGpuBlock &&
                         call.bytes <= uint64_t{rows.grid.blocks} * rows.arguments.sharing.passBytes;
    if (!isShort) rows = RowGrid::of<PacketLayouts::Long>(shape, call, forSums);
    if (shape.ranks == 2)
      return launchFused<PairNormKernel>(launcher, call, rows.grid, fixedRanks, rows.arguments, isShort);
    launchFused<PacketNormKernel>(launcher, call, rows.grid, fixedRanks, rows.arguments, isShort, isTwoShot_);
  }

 private:
  /// Those that a rank sums.
  uint64_t sharedWords(const TeamShape& shape, uint64_t words) const {
    return isTwoShot_ ? divideUp<uint64_t>(words, shape.ranks) : words;
  }

  const bool isTwoShot_;
};

class BulkNorm final : public Algorithm {
 public:
  BulkNorm() : Algorithm({.name = "bulk", .collectives = {Collective::AllReduceRmsNorm}}) {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    const uint64_t blocks = BulkAllReduce::mostBlocksFor(shape, sliceUnitOf(call));
    if (shape.isOnlyForMessages || call.bytes == 0 || blocks == 0 || rowBytesOf(call) > Layout::kBytesOfGpuBlock)
      return Support::None;
    // Long rows make few tiles, and would leave most blocks idle.
    const uint64_t busy = std::min(blocks, call.bytes / (shape.ranks * sliceUnitOf(call)));
    const PacketLimits limits = limitsOf(shape);
    const bool isFastest = call.bytes > std::max(limits.oneShot, limits.twoShot) && 2 * busy >= shape.maxBlocks;
    return paysToFuse(shape) && isFastest ? Support::ByDefault : Support::OnRequest;
  }
  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kBulkWorkspace}; }

  void prepare(Launcher& launcher) override {
    loadFusedKernels<BulkNormKernel>(launcher);
    if (!launcher.shape().isOnlyForMessages) workspace_ = launcher.offsetOf(kBulkWorkspace);
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    auto [blocks, sum] = BulkAllReduce::cutIntoTiles(launcher.shape(), call.bytes, slicesOf(launcher.shape(), call));
    sum.workspace = workspace_;
    sum.placement = launcher.placementOf(call.in, call.bytes);
    launchFused<BulkNormKernel>(launcher, call, {blocks, kBulkThreads}, fixedRanksOfNorm(launcher.shape(), call), sum,
                                argumentsFor<Layout>(call, UINT64_MAX));
  }

 private:
  /// It is the same for all types.
  using Layout = BulkNormKernel<Float32>::Layout;

  /// Whole rows, and whole lines of the cache, since those are discarded.
  static uint64_t sliceUnitOf(const CheckedCall& call) { return std::lcm<uint64_t>(rowBytesOf(call), kGpuLineBytes); }

  /// The residuals take room in a GPU's cache too, so two ranks have shorter slices than in the all-reduce.
  static BulkAllReduce::Slices slicesOf(const TeamShape& shape, const CheckedCall& call) {
    return {.unit = sliceUnitOf(call), .longest = (shape.ranks <= 2 ? 32 : 16) * kKiB};
  }

  uint64_t workspace_ = 0;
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
    const RowGrid rows = RowGrid::of<NormKernel<Float32>::Layout>(launcher.shape(), call);
    CheckedCall sum = call;
    sum.collective = Collective::AllReduce;
    sum.arguments = nullptr;
    launcher.run(sum);
    const uint64_t* extremes =
        launcher.shape().islands > 1 ? findExtremes(launcher, call, rows.arguments.epsBits()) : nullptr;
    withFloatFormat(call.type, [&](auto format) {
      launchCopying(launcher, call, rows.grid, NormKernel<decltype(format)>{rows.arguments, extremes});
    });
  }

 private:
  static constexpr Workspace kExtremes{"rms-norm", 2 * sizeof(uint64_t)};

  /// A header reaches only the island, and a signature has no room for the eps.
  static const uint64_t* findExtremes(Launcher& launcher, const CheckedCall& call, uint64_t own) {
    auto* extremes = TeamView::workspaceIn<uint64_t>(launcher.view().own, launcher.offsetOf(kExtremes));
    launchCopying(launcher, call, {.blocks = 1, .threads = ExtremesKernel::kThreads, .beginsEpoch = false},
                  ExtremesKernel{extremes, own});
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

NormArguments normArgumentsOf(const CheckedCall& call) {
  const auto& norm = *static_cast<const RmsNorm*>(call.arguments);
  const uint64_t tokens = call.bytes / rowBytesOf(call);
  const uint64_t fp8Bytes = norm.fp8Scales != Fp8Scales::None ? tokens * norm.hidden : 0;
  const uint64_t scaleBytes = norm.fp8Scales != Fp8Scales::Given ? norm.scaleBytes(tokens) : 0;
  return {.norm = norm,
          .tokens = tokens,
          .rowBytes = static_cast<uint32_t>(rowBytesOf(call)),
          .sharing = {},
          .isWhole = hasWholeVectors(call),
          .otherOutputs = {{static_cast<char*>(norm.residualOut), call.bytes},
                           {static_cast<char*>(norm.quantized), fp8Bytes},
                           {static_cast<char*>(norm.scales), scaleBytes}}};
}

std::unique_ptr<Algorithm> makeOneShotNorm() { return std::make_unique<PacketNorm>(false); }
std::unique_ptr<Algorithm> makeTwoShotNorm() { return std::make_unique<PacketNorm>(true); }
std::unique_ptr<Algorithm> makeBulkNorm() { return std::make_unique<BulkNorm>(); }
std::unique_ptr<Algorithm> makeTwoStepNorm() { return std::make_unique<TwoStepNorm>(); }

}  // namespace weft::detail
