#pragma once

// A collective across islands, as one rank's steps. Each begins when the one before it has ended on this rank.

#include <variant>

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

struct TransferStep : Transfers {
  Coverage coverage{};  ///< The first operand is the addend.
};

using Step = std::variant<BarrierStep, ExchangeStep, TransferStep, Rows>;

/// A rank's place in its team, and what it has to work with.
struct RankLayout {
  const Topology& topology;
  int rank;
  /// These two are in the device's memory.
  std::span<char> temporary;
  const uint32_t* ranksByRow;
};

/// The most that partners exchange in one step with `sendsFirst`.
inline constexpr uint64_t kMaxWholeBytes = 256 << 10;

/// Appends the rank's steps, of which there is at least one. It touches no memory.
void schedule(const RankLayout& layout, const CheckedCall& call, std::vector<Step>& steps);

}  // namespace weft::detail
