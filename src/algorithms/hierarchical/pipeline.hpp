#pragma once

#include <optional>

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::detail {

/// What one piece of a message goes through. All ranks have the same number of stages, some of which may be empty.
using Stages = std::vector<std::optional<Step::Work>>;

/// Turns the stages of a call's pieces into steps. Where those can overlap, round r has stage s of piece r - s for each
/// s, so the links within islands and those between them are busy at once. Else the pieces go one after the other.
class Pipeline {
 public:
  Pipeline(bool overlaps, std::vector<Step>& steps) : overlaps_(overlaps), steps_(steps) {}

  void addPiece(Stages stages) {
    if (!overlaps_) {
      for (std::optional<Step::Work>& stage : stages) {
        if (stage) addAlone(*std::move(stage));
      }
      return;
    }
    rounds_.resize(std::max(rounds_.size(), stages.size()));
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      if (stages[stage]) rounds_[stage].push_back(*std::move(stages[stage]));
    }
    addRounds(1);
  }

  void finish() {
    addRounds(rounds_.size());
    // What follows the call waits only for its last step.
    if (!steps_.back().overlap.startsEarly) return;
    steps_.back().overlap = {};
    steps_[steps_.size() - 2].overlap.letsNextStart = false;
  }

 private:
  using Round = std::vector<Step::Work>;

  void addRounds(size_t count) {
    for (size_t index = 0; index < count; ++index) addRound(rounds_[index]);
    rounds_.erase(rounds_.begin(), rounds_.begin() + static_cast<ptrdiff_t>(count));
  }

  void addAlone(Step::Work work) {
    if (auto* pairs = std::get_if<ReductionStep>(&work)) *pairs = cutToOneKernel(std::move(*pairs));
    steps_.push_back({std::move(work)});
  }

  void addRound(Round& round) {
    Transfers transfers;
    std::optional<Step::Work> local;  // No collective has both a reduction and a copy.
    for (Step::Work& work : round) {
      if (const auto* more = std::get_if<Transfers>(&work)) {
        transfers.list.insert(transfers.list.end(), more->list.begin(), more->list.end());
      } else if (auto* pairs = std::get_if<ReductionStep>(&work)) {
        local = cutToOneKernel(std::move(*pairs));
      } else if (std::holds_alternative<Rows>(work)) {
        local = work;
      } else if (std::holds_alternative<BarrierStep>(work)) {
        steps_.push_back({work});
      }
    }
    const size_t first = steps_.size();
    if (!transfers.list.empty()) steps_.push_back({std::move(transfers)});
    if (local) steps_.push_back({*std::move(local)});
    const bool hasLocalKernel = steps_.size() > first;
    for (const Step::Work& work : round) {
      if (std::holds_alternative<ExchangeStep>(work)) steps_.push_back({work});
    }
    for (size_t index = first + 1; hasLocalKernel && index < steps_.size(); ++index) {
      steps_[index].overlap.startsEarly = true;
      steps_[index - 1].overlap.letsNextStart = !std::holds_alternative<ExchangeStep>(steps_[index - 1].work);
    }
  }

  /// Adds the pairs that one kernel has no room for, and returns the rest.
  ReductionStep cutToOneKernel(ReductionStep step) {
    while (step.pairs.size() > PairReductions::kMaxPairs) {
      const auto end = step.pairs.begin() + PairReductions::kMaxPairs;
      steps_.push_back({ReductionStep{{step.pairs.begin(), end}, step.bytes}});
      step.pairs.erase(step.pairs.begin(), end);
    }
    return step;
  }

  const bool overlaps_;
  std::vector<Step>& steps_;
  std::vector<Round> rounds_;  ///< Those that have yet to become steps.
};

}  // namespace weft::detail
