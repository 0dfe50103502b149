#pragma once

// Decides which buffers of a batch are replaced by temporary ones: those that overlap in a way that a team cannot
// take, and the inputs of pre-multiplied sums whose products have no room in the output.

#include <vector>

#include "frontends/nccl/call.hpp"

namespace weft::nccl {

struct Staging {
  enum class Side { Input, Output };

  size_t call;  ///< Its index in the batch.
  Side side;
  size_t bytes;
};

/// Whether a call's input and output may overlap anywhere. In the others NCCL needs them to be the same or disjoint.
bool hasParts(Collective collective);
/// Whether the output of one call overlaps a buffer of the other. Each is of a communicator with so many ranks.
bool overwrites(const Call& writer, size_t writerRanks, const Call& other, size_t otherRanks);
/// In the order of the calls, with at most one for each.
std::vector<Staging> planStaging(const Team& team, std::span<const Call> calls);

}  // namespace weft::nccl
