#include "cli/tune/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <weft/algorithm.hpp>

#include "cli/tune/progress.hpp"

namespace weft::cli {

namespace {

using detail::kBuiltInChoice;

Comparison comparisonOf(const Contest& contest, uint64_t bytes) {
  const Team& team = *contest.team();
  detail::preferAlgorithm(team, kBuiltInChoice);
  Comparison comparison{bytes, contest.algorithmFor(Collective::AllReduce, bytes), {}};
  for (const std::string& name : algorithmNames(weft::Collective::AllReduce)) {
    detail::preferAlgorithm(team, name);
    if (contest.algorithmFor(Collective::AllReduce, bytes) == name) comparison.microseconds.try_emplace(name);
  }
  return comparison;
}

}  // namespace

std::string Comparison::winner() const {
  constexpr double kLeastGain = 1.05;
  std::string fastest = builtIn;
  for (const auto& [algorithm, times] : microseconds) {
    if (timeOf(algorithm) < timeOf(fastest)) fastest = algorithm;
  }
  return timeOf(builtIn) > kLeastGain * timeOf(fastest) ? fastest : std::string(kBuiltInChoice);
}

std::vector<Comparison> compareAlgorithms(Ranks& everyone, Contest& contest, const std::vector<uint64_t>& sizes,
                                          int passes) {
  const Team& team = *contest.team();
  std::vector<Comparison> comparisons;
  comparisons.reserve(sizes.size());
  size_t steps = 0;
  for (const uint64_t bytes : sizes) {
    steps += passes * comparisons.emplace_back(comparisonOf(contest, bytes)).microseconds.size();
  }

  std::optional<Progress> progress;
  if (everyone.rank() == 0) progress.emplace(steps);
  // Each pass takes all sizes, so that a busy moment spoils only one of a size's figures.
  for (int pass = 1; pass <= passes; ++pass) {
    for (Comparison& comparison : comparisons) {
      for (auto& [algorithm, times] : comparison.microseconds) {
        if (progress) {
          progress->begin(fmt::format("pass {} of {}: {} at {}", pass, passes, algorithm, sizeText(comparison.bytes)));
        }
        detail::preferAlgorithm(team, algorithm);
        times.push_back(everyone.largest(contest.measure(Collective::AllReduce, comparison.bytes).weft.call));
      }
    }
  }
  return comparisons;
}

std::vector<detail::TuningRow> rowsOf(const std::vector<Comparison>& comparisons, bool onGpu, int ranks) {
  std::vector<detail::TuningRow> rows;
  if (const uint64_t first = comparisons.front().bytes; first > kSmallestTuned) {
    rows.push_back({onGpu, ranks, first / 2, std::string(kBuiltInChoice)});
  }
  for (const Comparison& comparison : comparisons) {
    if (!rows.empty() && rows.back().algorithm == comparison.winner()) rows.pop_back();
    rows.push_back({onGpu, ranks, comparison.bytes, comparison.winner()});
  }
  return rows;
}

void printComparisons(const std::vector<Comparison>& comparisons) {
  std::vector<std::string> columns = algorithmNames(weft::Collective::AllReduce);
  std::erase_if(columns, [&](const std::string& name) {
    return std::ranges::none_of(comparisons, [&](const Comparison& each) { return each.microseconds.contains(name); });
  });
  fmt::print("\n{:>8}", "size");
  for (const std::string& algorithm : columns) fmt::print(" {:>10}", algorithm);
  fmt::print("   {:10} {}\n", "built-in", "tuned");
  for (const Comparison& comparison : comparisons) {
    fmt::print("{:>8}", sizeText(comparison.bytes));
    for (const std::string& algorithm : columns) {
      fmt::print(" {:>10}", comparison.microseconds.contains(algorithm)
                                ? fmt::format("{:.2f}", comparison.timeOf(algorithm))
                                : "-");
    }
    const std::string winner = comparison.winner();
    fmt::print("   {:10} {}\n", comparison.builtIn,
               winner == kBuiltInChoice
                   ? "the same"
                   : fmt::format("{}, {:.2f}x as fast", winner,
                                 comparison.timeOf(comparison.builtIn) / comparison.timeOf(winner)));
  }
}

}  // namespace weft::cli
