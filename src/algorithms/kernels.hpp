#pragma once

#include <array>
#include <weft/device/team/team_view.hpp>

#include "algorithms/choice/plan.hpp"

namespace weft::detail {

/// Islands of other sizes use the kernels of these, or the general ones that every island has.
inline constexpr std::array kSizesWithOwnKernels{2, 4, 8};

inline bool isUsualRule(Rule rule) { return rule.combine == Combine::Add && (rule.divisor & (rule.divisor - 1)) == 0; }

/// Whether the call suits the kernels that are specialised for a team's size.
inline bool isUsualCall(const Call& call, Algorithm algorithm) {
  const bool wholeWords = (addressOf(call.in) | addressOf(call.out) | call.bytes) % sizeof(uint2) == 0;
  return isUsualRule(call.rule) && (algorithm == Algorithm::Bulk || (wholeWords && call.bytes > 0));
}

// These are null in a build without a GPU. Each kernel takes a `Call` and a `TeamView`, and then what is listed.

/// In the bulk algorithm, a `Placement`. A `usual` call is one for which `isUsualCall` holds.
const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks);
/// An `Exchange` and, in the bulk algorithm, a `Placement`. Here `usual` stands for `isUsualRule`.
const void* findReducingKernel(Algorithm algorithm, DataType type, bool usual, int ranks);
const void* findCopyingKernel(Algorithm algorithm);
/// `Transfers`.
const void* findTransferKernel(bool combines);
/// `BriefTransfers`.
const void* findBriefTransferKernel();
/// A `TransferTable`, none of whose messages is reduced.
const void* findTableTransferKernel();
/// An `Upload`.
const void* findUploadKernel();
/// `Rows`.
const void* findRowKernel();
/// Nothing.
const void* findGateKernel();

}  // namespace weft::detail
