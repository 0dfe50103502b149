#pragma once

#include "base/rank_names.hpp"

namespace weft::detail {

/// Its rank in the job is the one from `setJobRank`, or else the launcher's.
ProcessIdentity ownIdentity();
/// Learns from the ranks that this process has met whether its number is its own, and whether it is several ranks.
void reviewIdentity(const std::vector<ProcessIdentity>& ranks);
/// False once two ranks of a team have been in this process. Then its teams' waits and faults say nothing of each
/// other.
bool isOneRank();

}  // namespace weft::detail
