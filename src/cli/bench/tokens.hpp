#pragma once

#include "cli/bench/expert_options.hpp"

namespace weft::cli {

/// One rank's choices of experts.
struct TokenRouting {
  /// The same in every run. Fewer tokens are the first of more.
  TokenRouting(const ExpertBenchOptions& options, Popularity popularity, size_t tokens, int rank);

  std::vector<int64_t> indices;  ///< [tokens][choices]
  std::vector<int> copies;       ///< For each token, the number of ranks that it goes to.
};

/// The values of one rank's tokens. Each `round` has others.
struct TokenValues {
  /// BFloat16 holds whole numbers up to this, so every order of adding a token's copies is exact.
  static constexpr int kMostRanks = 256;

  int rank;
  int ranks;
  size_t hidden;
  uint32_t round;

  /// Of so many tokens, each multiplied by `factor`.
  Pattern pattern(size_t tokens, int factor = 1) const;
  /// The elements of `rows`, in host memory, that are not their token's multiplied by its number of `copies`.
  uint64_t countWrong(const uint16_t* rows, const std::vector<int>& copies) const;
};

}  // namespace weft::cli
