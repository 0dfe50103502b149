#pragma once

#include "algorithms/choice/plan.hpp"
#include "algorithms/hierarchical/steps.hpp"
#include "algorithms/hierarchical/topology.hpp"

namespace weft::detail {

/// A rank's place in its team, and what it has to work with.
struct RankLayout {
  const Topology& topology;
  int rank;
  TeamShape island;
  /// These two are in the device's memory, and only needed with several islands.
  std::span<char> temporary;
  const uint32_t* ranksByRow;
};

/// The most that partners exchange in one step with `sendsFirst`.
inline constexpr uint64_t kMaxWholeBytes = 256 << 10;

/// Appends the rank's steps, of which there is at least one. It touches no memory.
void schedule(const RankLayout& layout, const Task& task, std::vector<Step>& steps);

}  // namespace weft::detail
