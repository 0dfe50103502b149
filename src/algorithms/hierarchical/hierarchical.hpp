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
    constexpr size_t kTemporaryBytes = 32 << 20;
    if (launcher.shape().islands == 1) return;
    const Topology& topology = topology_.emplace(launcher.islandOfRanks());
    const std::span rows(topology.ranksByRow());
    const size_t rowBytes = roundUp<size_t>(rows.size_bytes(), 256);
    char* memory = launcher.allocate(rowBytes + kTemporaryBytes, rows.data(), rows.size_bytes());
    layout_.emplace(RankLayout{
        topology, launcher.rank(), {memory + rowBytes, kTemporaryBytes}, reinterpret_cast<uint32_t*>(memory)});
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    steps_.clear();
    schedule(*layout_, call, steps_);  // NOLINT(bugprone-unchecked-optional-access): there are several islands
    for (const Step& step : steps_) {
      // On a GPU all steps after a fault fail too, so the last can poison the output for them.
      const bool poisons = &step == &steps_.back();
      const CheckedCall part{.out = poisons ? call.out : nullptr,
                             .outBytes = poisons ? call.outBytes : 0,
                             .type = call.type,
                             .op = call.op,
                             .stream = call.stream,
                             .scalar = call.scalar,
                             .signature = call.signature};
      std::visit([&](const auto& each) { run(launcher, part, each); }, step);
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
  static void run(Launcher& launcher, CheckedCall part, const TransferStep& step) {
    part.collective = Collective::Send;
    part.arguments = static_cast<const Transfers*>(&step);
    part.rule = Rule::of(part.type, part.op, step.coverage, std::ssize(launcher.islandOfRanks()));
    part.scalar.reset();
    launcher.run(part);
  }
  static void run(Launcher& launcher, const CheckedCall& part, const Rows& rows) { copyRows(launcher, part, rows); }

  std::optional<Topology> topology_;
  std::optional<RankLayout> layout_;
  std::vector<Step> steps_;  ///< Reused, to avoid an allocation.
};

}  // namespace weft::detail
