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
  TeamShape shape;  ///< With all ranks, of which an island may have fewer.
  std::vector<uint64_t> hosts;
  bool mapsPeers;
  uint32_t tcpStreams;
  VectorSet vectors;
  /// Another rank uses this GPU from this process.
  bool sharesProcess;
  /// Where the ranks meet again, on Weft's own links.
  UniqueId meeting;

  int ranks() const { return shape.ranks; }
  bool spansHosts() const { return std::ranges::count(hosts, hosts.front()) < ranks(); }

  /// If any rank cannot take part, all of them throw.
  static Census take(Bootstrap& bootstrap, const TeamOptions& options);
};

/// Collective. For each rank that `opens` one, the id of a new meeting place.
std::vector<UniqueId> shareMeetings(Bootstrap& bootstrap, bool opens, bool spansHosts);

}  // namespace weft::detail
