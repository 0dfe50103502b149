#pragma once

#include <weft/bootstrap.hpp>

#include "bootstrap/mesh.hpp"
#include "membership/council.hpp"

namespace weft::detail {

/// Weft's own ways between the ranks of a team.
struct TeamLinks {
  std::shared_ptr<Council> council;
  std::shared_ptr<TcpBootstrap> bootstrap;

  Mesh& mesh() const { return *meshOf(*bootstrap); }
};

/// A rank that listens for a team whose ranks are still to be settled. They need no meeting place, only each other's
/// cards, so the death of one shows at once.
class Opening {
 public:
  /// All ranks give the same `secret`. `interface` is as for a `Council`.
  Opening(const Key& secret, const Address& interface);

  Bytes card() const;
  /// Once. Waits for nobody.
  TeamLinks join(int rank, const std::vector<Bytes>& cards);

 private:
  std::shared_ptr<Council> council_;
  std::unique_ptr<Mesh> mesh_;
};

/// Collective. A team's only use of the user's bootstrap.
TeamLinks linkRanks(Bootstrap& bootstrap);

}  // namespace weft::detail
