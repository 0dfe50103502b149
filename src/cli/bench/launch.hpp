#pragma once

#include "cli/bench/options.hpp"
#include "cli/bench/ranks.hpp"

namespace weft::cli {

/// What a command that times collectives does, once its options are settled.
struct RankProgram {
  /// In each process, before the ranks start or meet. What it throws is a refusal.
  std::function<void(const BenchOptions&, bool isRank)> prepare;
  std::function<void(const BenchOptions&, Ranks&)> runRank;
};

/// Starts the ranks with the command's own `arguments`, or is one of them. Returns the command's status.
int runOnRanks(BenchOptions options, const std::vector<std::string>& arguments, const RankProgram& program);

/// Collective, within `runRank`. If `check` throws on any rank, all refuse to go on, for that reason.
void requireOfAll(Ranks& ranks, const std::function<void()>& check);

}  // namespace weft::cli
