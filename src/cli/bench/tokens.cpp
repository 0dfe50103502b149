#include "cli/bench/tokens.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

namespace weft::cli {

TokenRouting::TokenRouting(const ExpertBenchOptions& options, Popularity popularity, size_t tokens, int rank) {
  std::vector<double> weights(options.experts, 1);
  if (popularity == Popularity::Skewed) {
    for (size_t expert = 0; expert < weights.size(); ++expert) weights[expert] /= static_cast<double>(expert + 1);
  }
  std::discrete_distribution<int64_t> draw(weights.begin(), weights.end());
  std::mt19937 random(rank);
  const size_t expertsPerRank = (options.experts + options.bench.ranks - 1) / options.bench.ranks;
  for (size_t token = 0; token < tokens; ++token) {
    std::set<int64_t> experts;
    std::set<size_t> ranks;
    while (experts.size() < options.choices) {
      const int64_t expert = draw(random);
      if (!experts.insert(expert).second) continue;
      indices.push_back(expert);
      ranks.insert(expert / expertsPerRank);
    }
    copies.push_back(static_cast<int>(ranks.size()));
  }
}

Pattern TokenValues::pattern(size_t tokens, int factor) const {
  Pattern result = Pattern::uniform(tokens * hidden, ExpertBenchOptions::kType, 0);
  for (size_t i = 0; i < Pattern::kPeriod; ++i) {
    const int place = static_cast<int>((i + round) % Pattern::kPeriod);
    // With many ranks few whole numbers have exact sums, so the exponent tells the elements apart.
    const int whole = 1 + place % (kMostRanks / ranks);
    const int exponent = (place + rank) % static_cast<int>(Pattern::kPeriod);
    result.bits[i] = bitsOf(std::ldexp(whole * factor, exponent), ExpertBenchOptions::kType);
  }
  return result;
}

uint64_t TokenValues::countWrong(const uint16_t* rows, const std::vector<int>& copies) const {
  // By factor, a row and one more period, since a token may begin anywhere in the period.
  std::map<int, std::vector<uint16_t>> tiles;
  uint64_t wrong = 0;
  for (size_t token = 0; token < copies.size(); ++token) {
    std::vector<uint16_t>& tile = tiles[copies[token]];
    if (tile.empty()) {
      const Pattern period = pattern(1, copies[token]);
      tile.resize(hidden + Pattern::kPeriod);
      for (size_t i = 0; i < tile.size(); ++i) tile[i] = static_cast<uint16_t>(period.bits[i % Pattern::kPeriod]);
    }
    const uint16_t* found = rows + token * hidden;
    const uint16_t* expected = &tile[token * hidden % Pattern::kPeriod];
    if (std::equal(found, found + hidden, expected)) continue;
    for (size_t i = 0; i < hidden; ++i) wrong += found[i] != expected[i] ? 1 : 0;
  }
  return wrong;
}

}  // namespace weft::cli
