#pragma once

#include "team/setup/team_info.hpp"

namespace weft::detail {

/// The scratch in shared host memory, for a host's GPU ranks that do not all map each other.
struct HostScratch {
  /// Collective, for the whole team, unless there are no `runs`. The ranks of each run make a scratch each, and map and
  /// pin those of all. A run in which any rank fails at that has none.
  static HostScratch share(const TeamInfo& teamInfo, Bootstrap& bootstrap, std::vector<std::vector<int>> runs);

  std::vector<std::vector<int>> runs;        ///< Those that have it.
  std::vector<std::shared_ptr<char>> views;  ///< Of each rank in this one's run, if that is among them.
};

}  // namespace weft::detail
