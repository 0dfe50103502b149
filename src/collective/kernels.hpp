#pragma once

#include "collective/plan.hpp"
#include "collective/protocol/team_view.hpp"

namespace weft::detail {

/// Whether the call suits the kernels that are specialised for a team's size.
inline bool isUsualCall(const Call& call, Algorithm algorithm) {
  const Rule rule = call.rule;
  if (rule.combine != Combine::Add || (rule.divisor & (rule.divisor - 1)) != 0) return false;
  const bool wholeWords = (addressOf(call.in) | addressOf(call.out) | call.bytes) % sizeof(uint2) == 0;
  return algorithm == Algorithm::Bulk || (wholeWords && call.bytes > 0);
}

/// The all-reduce kernel for these arguments, or null in a build without a GPU. Its parameters are a `Call`, a
/// `TeamView` and, in the bulk algorithm, a `Placement`. A `usual` call is one for which
/// `isUsualCall` holds.
const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks);

}  // namespace weft::detail
