#pragma once

#include <map>

#include "cli/bench/contest.hpp"

namespace weft::cli {

/// The algorithms that can carry an all-reduce of one size.
struct Comparison {
  uint64_t bytes;
  std::string builtIn;
  /// One figure for each pass.
  std::map<std::string, std::vector<double>> microseconds;

  double timeOf(const std::string& algorithm) const { return median(microseconds.at(algorithm)); }
  /// The fastest, or `kBuiltInChoice` unless that beats the built-in choice by more than noise would.
  std::string winner() const;
};

/// Collective among `everyone`, of whom each island has a contest of its own. The slowest island's time counts.
std::vector<Comparison> compareAlgorithms(Ranks& everyone, Contest& contest, const std::vector<uint64_t>& sizes,
                                          int passes);

/// A comparison speaks for the sizes above half of its own, and one of `kSmallestTuned` or less for all below it.
std::vector<detail::TuningRow> rowsOf(const std::vector<Comparison>& comparisons, bool onGpu, int ranks);
inline constexpr uint64_t kSmallestTuned = 16;

void printComparisons(const std::vector<Comparison>& comparisons);

}  // namespace weft::cli
