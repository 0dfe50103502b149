#pragma once

#include <weft/team.hpp>

#include "base/deadline.hpp"
#include "collective/math/cpu_reduce.hpp"
#include "collective/plan.hpp"

namespace weft::detail {

/// What the ranks of a team settle among themselves, in their one use of the user's bootstrap.
struct Census {
  int rank;
  Device device;
  Duration timeout;
  TeamShape shape;
  VectorSet vectors;
  /// Another rank uses this GPU from this process.
  bool sharesProcess;
  /// Where the ranks meet again, on Weft's own links.
  UniqueId meeting;

  /// If any rank cannot take part, all of them throw.
  static Census take(Bootstrap& bootstrap, const TeamOptions& options);
};

}  // namespace weft::detail
