#pragma once

// Shared host memory that is pinned for a while. Unpinning waits for all of the process's kernels, and one of those may
// be waiting for a call that this thread has yet to make. So a view that is dropped stays until that cannot be so.

#include "membership/membership.hpp"
#include "team/executor/executor.hpp"

namespace weft::detail {

/// Maps a host share's pieces at new addresses, since ranks that share a process cannot pin the same ones twice.
std::shared_ptr<char> pinView(std::span<const Piece> pieces, int device);

/// Frees the views that have been dropped, unless a team has a kernel under way, or may launch one meanwhile because it
/// has several ranks in this process. Those of the team `waiting` are known to wait for the caller.
void unpinDroppedViews(std::optional<TeamId> waiting = {}) noexcept;

/// Makes a rank of a GPU team known to `unpinDroppedViews`, for as long as it lives.
class UnpinGuard {
 public:
  UnpinGuard(Executor& executor, TeamId team, int ranksInProcess);
  ~UnpinGuard();
  UnpinGuard(const UnpinGuard&) = delete;
  UnpinGuard& operator=(const UnpinGuard&) = delete;

  bool allowsUnpinning(std::optional<TeamId> waiting) const {
    return (ranksInProcess_ == 1 || team_ == waiting) && executor_.isIdle();
  }

 private:
  Executor& executor_;
  const TeamId team_;
  const int ranksInProcess_;
};

}  // namespace weft::detail
