#pragma once

#include "membership/leader.hpp"

namespace weft::detail {

/// A rank's part in a proposal while its caller waits, on the service thread: it follows a leader for as long as there
/// is one, and else leads.
class Round {
 public:
  /// All outlive it.
  Round(EventLoop& loop, const std::vector<MemberAddress>& addresses, int rank, const Proposal& proposal,
        Acceptor& acceptor, Duration silenceLimit, Leader::Exits exits);

  /// To be called every millisecond or so, until the acceptor's part is over.
  void advance();

 private:
  bool isSuspect(int rank) const;
  bool isLate(int rank) const;
  Duration delayBeforeLeading() const;

  const int rank_;
  const int culprit_;
  const Leader::Setting setting_;
  const Clock::time_point start_ = Clock::now();
  std::set<int> silent_;
  Ballot highest_{};
  int defeats_ = 0;
  const Deadline end_;
  std::optional<Deadline> untilLeading_;
  std::optional<Leader> leader_;
};

}  // namespace weft::detail
