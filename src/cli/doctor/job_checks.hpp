#pragma once

#include <weft/internal/diagnosis.hpp>

#include "cli/doctor/host_checks.hpp"
#include "cli/doctor/report.hpp"

namespace weft::cli::checkup {

/// The ranks of a check-up. They talk through a bootstrap of their own, which survives a failed transport test. All of
/// them make each call.
class RankGroup {
 public:
  explicit RankGroup(const detail::LaunchedRank& launched);

  int rank() const { return bootstrap_->getRank(); }
  int size() const { return bootstrap_->getNranks(); }
  const std::shared_ptr<Bootstrap>& bootstrap() const { return bootstrap_; }
  /// Those on this rank's host, itself included, in order.
  const std::vector<int>& neighbours() const { return neighbours_; }

  /// By rank.
  template <class Plain>
  std::vector<Plain> gather(Plain own) const {
    std::vector<Plain> all(size(), own);
    bootstrap_->allGather(all.data(), sizeof own);
    return all;
  }
  /// The number of ranks for which it holds.
  int count(bool holds) const { return static_cast<int>(std::ranges::count(gather<char>(holds ? 1 : 0), 1)); }
  /// Gives rank 0 an array of all records, and the others null.
  Json collect(const Record& own) const;

 private:
  std::shared_ptr<Bootstrap> bootstrap_;
  std::vector<int> neighbours_;
};

/// Collective. What the ranks can tell only together: how they share their hosts, and whether their transports work.
/// `isUsersJob` if a launcher has placed them, so that a poor placement is reported.
void checkJob(const RankGroup& group, const Host& host, std::chrono::milliseconds limit, bool isUsersJob,
              Record& record);

}  // namespace weft::cli::checkup
