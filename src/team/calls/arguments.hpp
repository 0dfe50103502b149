#pragma once

#include "team/calls/team_launcher.hpp"

namespace weft::detail {

/// Throws for the arguments that no call of one rank can have. `rejected` goes into the signature.
CheckedCall checkArguments(const TeamParts& team, const TeamCall& call, uint64_t rejected);
/// Throws unless the input and the output are in place or disjoint.
void checkOverlap(const CheckedCall& call, int rank);

/// What the algorithms of an `AllReduceRmsNorm` choose by.
void checkNormShape(const CheckedCall& call);

}  // namespace weft::detail
