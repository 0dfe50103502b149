#pragma once

// Teams that are made from another. Each function is collective.

#include "team/team_state.hpp"

namespace weft::detail {

using TeamPointer = std::shared_ptr<TeamState>;

/// The ranks of one color go together, in the order of their keys. A negative color gets null.
struct Choice {
  int32_t color;
  int32_t key;
};

TeamPointer splitTeam(TeamState& team, Choice choice, const TeamOptions& options);
/// The same among `ranks` alone, in rising order, whatever has become of the others and of the team's calls.
TeamPointer splitAmong(TeamState& team, std::vector<int> ranks, Choice choice, const TeamOptions& options);
TeamPointer shrinkTeam(TeamState& team, const TeamOptions& options);
TeamPointer growTeam(TeamState& team, int size, const std::optional<UniqueId>& id, const TeamOptions& options);
/// A newcomer's side of that.
TeamPointer joinTeam(const UniqueId& id, int rank, int size, const TeamOptions& options);

}  // namespace weft::detail
