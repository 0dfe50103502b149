#pragma once

#include <weft/bootstrap.hpp>

#include "bootstrap/mesh.hpp"
#include "membership/membership.hpp"

namespace weft::detail {

/// A team's control connections: its membership service and its own bootstrap.
struct TeamLinks {
  std::shared_ptr<Membership> membership;
  std::shared_ptr<TcpBootstrap> bootstrap;

  Mesh& mesh() const { return *meshOf(*bootstrap); }
};

/// A rank that listens for a team whose members are not yet decided. They need no rendezvous, only each other's
/// addresses, so the death of one is noticed at once.
class PendingTeam {
 public:
  /// All ranks give the same `secret`. `interface` is as for a `Membership`.
  PendingTeam(const Key& secret, const Address& interface, ProcessIdentity identity);
  /// One of some ranks of `parent`, which keep their identities.
  PendingTeam(const Membership& parent, std::string_view purpose, const std::vector<int>& ranks)
      : PendingTeam(parent.keyFor(purpose), parent.interfaceFor(ranks), parent.names().identityOf(parent.rank())) {}

  Bytes contact() const;
  /// Call it once. It does not block. A team without a `name` goes by its id.
  TeamLinks join(int rank, const std::vector<Bytes>& serialized, std::string_view name);

 private:
  std::shared_ptr<Membership> membership_;
  std::unique_ptr<Mesh> mesh_;
};

/// Collective. A team's only use of the user's bootstrap.
TeamLinks linkRanks(Bootstrap& bootstrap, std::string_view name);

/// Lets an abort end a split, shrink or grow that is under way. An earlier abort has no effect on it.
class Interrupter {
 public:
  class Scope {
   public:
    explicit Scope(Interrupter& interrupter) : owner_(interrupter) { owner_.clear(); }
    ~Scope() { owner_.clear(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    std::optional<Fault> fault() const {
      const std::scoped_lock lock(owner_.mutex_);
      return owner_.fault_;
    }
    /// From now on an abort is a fault of these links.
    void cover(TeamLinks links) const {
      const std::scoped_lock lock(owner_.mutex_);
      std::swap(owner_.links_, links);
      if (owner_.fault_) owner_.links_.mesh().cancel(*owner_.fault_);
    }

   private:
    Interrupter& owner_;
  };

  void interrupt(const Fault& fault) {
    const std::scoped_lock lock(mutex_);
    fault_ = fault;
    if (links_.bootstrap) links_.mesh().cancel(fault);
  }

 private:
  void clear() {
    TeamLinks dropped{};  // Dropping them may wait for peers, so it outlives the lock.
    const std::scoped_lock lock(mutex_);
    fault_.reset();
    std::swap(links_, dropped);
  }

  std::mutex mutex_;
  std::optional<Fault> fault_;
  TeamLinks links_{};
};

}  // namespace weft::detail
