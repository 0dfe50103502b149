#include "cli/tune/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/tune/progress.hpp"

namespace weft::cli {

namespace {

constexpr std::array kCandidates{Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Mirror, Algorithm::Bulk};

Comparison comparisonOf(const Team& team, uint64_t bytes) {
  detail::preferAlgorithm(team, Algorithm::Auto);
  Comparison comparison{bytes, detail::algorithmFor(team, bytes), {}};
  for (const Algorithm algorithm : kCandidates) {
    detail::preferAlgorithm(team, algorithm);
    if (detail::algorithmFor(team, bytes) == algorithm) comparison.microseconds.try_emplace(algorithm);
  }
  return comparison;
}

}  // namespace

Algorithm Comparison::winner() const {
  constexpr double kLeastGain = 1.05;
  Algorithm fastest = builtIn;
  for (const auto& [algorithm, times] : microseconds) {
    if (timeOf(algorithm) < timeOf(fastest)) fastest = algorithm;
  }
  return timeOf(builtIn) > kLeastGain * timeOf(fastest) ? fastest : Algorithm::Auto;
}

std::vector<Comparison> compareAlgorithms(Ranks& everyone, Contest& contest, const std::vector<uint64_t>& sizes,
                                          int passes) {
  const Team& team = *contest.team();
  std::vector<Comparison> comparisons;
  comparisons.reserve(sizes.size());
  size_t steps = 0;
  for (const uint64_t bytes : sizes) {
    steps += passes * comparisons.emplace_back(comparisonOf(team, bytes)).microseconds.size();
  }

  std::optional<Progress> progress;
  if (everyone.rank() == 0) progress.emplace(steps);
  // Each pass takes all sizes, so that a busy moment spoils only one of a size's figures.
  for (int pass = 1; pass <= passes; ++pass) {
    for (Comparison& comparison : comparisons) {
      for (auto& [algorithm, times] : comparison.microseconds) {
        if (progress) {
          progress->begin(fmt::format("pass {} of {}: {} at {}", pass, passes, detail::algorithmName(algorithm),
                                      sizeText(comparison.bytes)));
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
    rows.push_back({onGpu, ranks, first / 2, Algorithm::Auto});
  }
  for (const Comparison& comparison : comparisons) {
    if (!rows.empty() && rows.back().algorithm == comparison.winner()) rows.pop_back();
    rows.push_back({onGpu, ranks, comparison.bytes, comparison.winner()});
  }
  return rows;
}

void printComparisons(const std::vector<Comparison>& comparisons) {
  // What carries any of the sizes carries the first.
  const auto& columns = comparisons.front().microseconds;
  fmt::print("\n{:>8}", "size");
  for (const auto& [algorithm, times] : columns) fmt::print(" {:>10}", detail::algorithmName(algorithm));
  fmt::print("   {:10} {}\n", "built-in", "tuned");
  for (const Comparison& comparison : comparisons) {
    fmt::print("{:>8}", sizeText(comparison.bytes));
    for (const auto& [algorithm, times] : columns) {
      fmt::print(" {:>10}", comparison.microseconds.contains(algorithm)
                                ? fmt::format("{:.2f}", comparison.timeOf(algorithm))
                                : "-");
    }
    const Algorithm winner = comparison.winner();
    fmt::print("   {:10} {}\n", detail::algorithmName(comparison.builtIn),
               winner == Algorithm::Auto
                   ? "the same"
                   : fmt::format("{}, {:.2f}x as fast", detail::algorithmName(winner),
                                 comparison.timeOf(comparison.builtIn) / comparison.timeOf(winner)));
  }
}

}  // namespace weft::cli
