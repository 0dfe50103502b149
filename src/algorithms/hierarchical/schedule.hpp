#pragma once

// A collective across islands, as one rank's steps. Each begins when those before it have ended on this rank,
// unless it overlaps them.

#include <variant>

#include "algorithms/common/pair_reductions.hpp"
#include "algorithms/common/row_copy.hpp"
#include "algorithms/exchange/parts.hpp"
#include "algorithms/hierarchical/topology.hpp"

namespace weft::detail {

// The first two are with all of the island.
struct BarrierStep {};
struct ExchangeStep {
  Exchange parts;
  Coverage coverage;
};

/// Reduces partial results that have been received.
struct ReductionStep {
  struct Pair {
    char* to;
    const char* first;
    const char* second;
    Coverage coverage;
  };

  std::vector<Pair> pairs;
  uint64_t bytes;
};

struct Step {
  using Work = std::variant<BarrierStep, ExchangeStep, Transfers, ReductionStep, Rows>;

  Work work;
  /// Steps that overlap come in this order: transfers, a reduction or a copy, and then exchanges, which run one after
  /// the other.
  Overlap overlap{};
};

/// A rank's place in its team, and what it has to work with.
struct RankLayout {
  const Topology& topology;
  int rank;
  /// These two are in the device's memory.
  std::span<char> temporary;
  const uint32_t* ranksByRow;
  /// Whether steps can run side by side. It is the same on all ranks.
  bool overlaps;
};

/// The most that partners exchange in one step with `sendsFirst`.
inline constexpr uint64_t kMaxWholeBytes = 256 << 10;

/// What a rank needs for pieces on their way. A deep pipeline has more of them.
inline uint64_t temporaryBytesFor(const Topology& topology) {
  return topology.levels().size() <= 4 ? 32 << 20 : 64 << 20;
}

/// Appends the rank's steps, of which there is at least one. It touches no memory. Returns whether any rank's may
/// overlap.
bool schedule(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps);

}  // namespace weft::detail
