#pragma once

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::detail {

/// Carries out the steps of `schedule`, each by the algorithm that the team chooses for it.
class Hierarchical final : public Algorithm {
 public:
  Hierarchical()
      : Algorithm({.name = "hierarchical",
                   .collectives = {Collective::AllReduce, Collective::ReduceScatter, Collective::Reduce,
                                   Collective::AllGather, Collective::AllToAll, Collective::Broadcast,
                                   Collective::Gather, Collective::Scatter, Collective::Barrier},
                   .spansIslands = true,
                   .appliesScalar = true}) {}

  Support supports(const TeamShape& shape, const CheckedCall& /*call*/) const override {
    return shape.islands > 1 ? Support::ByDefault : Support::None;
  }

  void prepare(Launcher& launcher) override {
    if (launcher.shape().islands == 1) return;
    const Topology& topology = topology_.emplace(launcher.islandOfRanks());
    const std::span rows(topology.ranksByRow());
    const size_t rowBytes = roundUp<size_t>(rows.size_bytes(), 256);
    const size_t temporaryBytes = temporaryBytesFor(topology);
    char* memory = launcher.allocate(rowBytes + temporaryBytes, rows.data(), rows.size_bytes());
    layout_.emplace(RankLayout{topology,
                               launcher.rank(),
                               {memory + rowBytes, temporaryBytes},
                               reinterpret_cast<uint32_t*>(memory),
                               launcher.shape().onGpu});
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    steps_.clear();
    const bool isPipelined =
        schedule(*layout_, call, steps_);  // NOLINT(bugprone-unchecked-optional-access): there are several islands
    for (Step& step : steps_) {
      // On a GPU all steps after a fault fail too, so the last can poison the output for them.
      const bool poisons = &step == &steps_.back();
      CheckedCall part{.out = poisons ? call.out : nullptr,
                       .outBytes = poisons ? call.outBytes : 0,
                       .type = call.type,
                       .op = call.op,
                       .stream = call.stream,
                       .scalar = call.scalar,
                       .signature = call.signature,
                       .overlap = step.overlap};
      // All members must choose alike, though those without a rail overlap nothing.
      if (auto* exchange = std::get_if<ExchangeStep>(&step.work)) {
        exchange->parts.sparedBlocks = isPipelined ? blocksBesideExchange(launcher.shape()) : 0;
        if (isPipelined || exchange->parts.rows.ranks != nullptr) part.parameter = Exchange::kNeedsBulk;
      }
      std::visit([&](const auto& work) { run(launcher, part, work); }, step.work);
    }
  }

 private:
  static void run(Launcher& launcher, CheckedCall part, BarrierStep /*step*/) {
    part.collective = Collective::Barrier;
    launcher.runInIsland(part);
  }
  static void run(Launcher& launcher, CheckedCall part, const ExchangeStep& step) {
    part.collective = Collective::Exchange;
    part.bytes = step.parts.longest;
    part.arguments = &step.parts;
    part.rule = Rule::of(part.type, part.op, step.coverage, std::ssize(launcher.islandOfRanks()));
    if (!step.parts.reduces) part.scalar.reset();
    launcher.runInIsland(part);
  }
  static void run(Launcher& launcher, CheckedCall part, const Transfers& step) {
    part.collective = Collective::Send;
    part.arguments = &step;
    part.rule = Rule::of(part.type, part.op, {}, std::ssize(launcher.islandOfRanks()));
    part.scalar.reset();
    launcher.run(part);
  }
  static void run(Launcher& launcher, CheckedCall part, const ReductionStep& step) {
    constexpr uint64_t kShortestShare = 8 * kKiB;
    PairReductions kernel{static_cast<uint32_t>(step.bytes), 0, {}};
    for (const auto& [to, first, second, coverage] : step.pairs) {
      part.rule = Rule::of(part.type, part.op, coverage, std::ssize(launcher.islandOfRanks()));
      kernel.pairs[kernel.count++] = {to, first, second, part.rule};
    }
    part.scalar.reset();
    if (!launcher.shape().onGpu) return launcher.launchOnCpu<CpuMath>(part, kernel);
    const auto blocks = static_cast<uint32_t>(
        std::clamp<uint64_t>(step.bytes / kShortestShare, 1, mostLocalBlocks(launcher.shape(), part.overlap)));
    launcher.launchOnGpu(part, {blocks, PairReductions::kThreads, false}, findCopyingKernel<PairReductions>(), &kernel);
  }
  static void run(Launcher& launcher, const CheckedCall& part, const Rows& rows) { copyRows(launcher, part, rows); }

  std::optional<Topology> topology_;
  std::optional<RankLayout> layout_;
  std::vector<Step> steps_;  ///< Reused, to avoid an allocation.
};

}  // namespace weft::detail
