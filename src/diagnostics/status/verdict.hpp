#pragma once

#include <weft/internal/status.hpp>

namespace weft::detail {

/// Gives each team its state, verdict and culprits, from its ranks' reports, and puts the teams in order.
void diagnoseTeams(std::vector<TeamStatus>& teams);

}  // namespace weft::detail
