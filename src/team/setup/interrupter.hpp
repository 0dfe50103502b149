#pragma once

#include "team/setup/team_links.hpp"

namespace weft::detail {

/// Lets an abort end a regrouping that is under way, while one that came before it does not.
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
    TeamLinks dropped{};  // That may wait for peers, so it outlives the lock.
    const std::scoped_lock lock(mutex_);
    fault_.reset();
    std::swap(links_, dropped);
  }

  std::mutex mutex_;
  std::optional<Fault> fault_;
  TeamLinks links_{};
};

}  // namespace weft::detail
