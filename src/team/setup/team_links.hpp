#pragma once

#include <weft/bootstrap.hpp>

#include "bootstrap/mesh.hpp"
#include "membership/membership.hpp"

namespace weft::detail {

/// Weft's own ways between the ranks of a team.
struct TeamLinks {
  std::shared_ptr<Membership> membership;
  std::shared_ptr<TcpBootstrap> bootstrap;

  Mesh& mesh() const { return *meshOf(*bootstrap); }
};

/// A rank that listens for a team whose ranks are still to be settled. They need no meeting place, only each other's
/// contacts, so the death of one shows at once.
class PendingTeam {
 public:
  /// All ranks give the same `secret`. `interface` is as for a `Membership`.
  PendingTeam(const Key& secret, const Address& interface);

  Bytes contact() const;
  /// Once. Waits for nobody.
  TeamLinks join(int rank, const std::vector<Bytes>& serialized);

 private:
  std::shared_ptr<Membership> membership_;
  std::unique_ptr<Mesh> mesh_;
};

/// Collective. A team's only use of the user's bootstrap.
TeamLinks linkRanks(Bootstrap& bootstrap);

}  // namespace weft::detail
