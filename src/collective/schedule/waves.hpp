#pragma once

#include <span>

#include "collective/schedule/steps.hpp"

namespace weft::detail {

/// Cuts transfers with other ranks into runs that one kernel can take, and sorts them for that. In each run the sends
/// come first, and a pipe's messages follow each other in their order. Each returned number is where a run ends.
///
/// Both ends of a message put it at the same place in one order: by its number within its pipe, then by how far it goes
/// round the ranks. So the first that is not complete is always under way at both, wherever each has cut.
std::vector<size_t> cutIntoWaves(std::span<Transfer> transfers, int rank, int ranks);

}  // namespace weft::detail
