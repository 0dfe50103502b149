#pragma once

// The steps of `Team::fromEnvironment`, for a front end whose ranks may also meet in other ways.

#include <weft/team.hpp>

namespace weft::detail {

struct PlaceInJob {
  int rank;
  int size;
};

/// What the launcher says. It is not collective.
WEFT_API PlaceInJob placeInLaunch();
/// `WEFT_TIMEOUT`.
WEFT_API std::chrono::nanoseconds defaultTimeout();
/// Collective. Chooses each rank's GPU, and makes it current.
WEFT_API Team formJob(const std::shared_ptr<Bootstrap>& bootstrap, TeamOptions options);

}  // namespace weft::detail
