#include "membership/round.hpp"

namespace weft::detail {

using namespace std::chrono_literals;

Round::Round(EventLoop& loop, const std::vector<MemberAddress>& addresses, int rank, const Proposal& proposal,
             Acceptor& acceptor, Duration silenceLimit, Leader::Exits exits)
    : rank_(rank),
      culprit_(proposal.cause && proposal.cause->culprit < std::ssize(addresses) ? proposal.cause->culprit : -1),
      setting_{loop,
               addresses,
               proposal,
               acceptor,
               [this](int other) { return isLate(other); },
               [=, this](int other) {
                 return isSuspect(other) ? std::min<Duration>(AcceptorLink::kGrace, silenceLimit) : silenceLimit;
               },
               std::move(exits)},
      end_(std::min<Duration>(kForever, proposal.timeout + silenceLimit) * 2 + 10s + delayBeforeLeading()) {
  acceptor.setValue(proposal.value);
}

/// A host that has lost its power or its cable takes all its ranks along.
bool Round::isSuspect(int rank) const {
  if (rank == rank_) return false;
  if (rank == culprit_ || silent_.contains(rank) || setting_.own.lostLeaders().contains(rank)) return true;
  const uint64_t host = setting_.addresses[rank].host;
  return culprit_ >= 0 && host == setting_.addresses[culprit_].host && host != setting_.addresses[rank_].host;
}

bool Round::isLate(int rank) const {
  const Proposal& proposal = setting_.proposal;
  const bool wasLate =
      rank == culprit_ && !proposal.needsAll && proposal.cause && proposal.cause->code == ErrorCode::Timeout;
  return Clock::now() - start_ >
         (wasLate ? std::min<Duration>(AcceptorLink::kGrace, proposal.timeout) : proposal.timeout);
}

/// Ranks step forward one after the other, more slowly than a leader invites them. Rivals back off at random.
Duration Round::delayBeforeLeading() const {
  const std::vector<int>& acceptors = setting_.proposal.acceptors;
  const auto ahead = std::ranges::count_if(acceptors, [&](int other) { return other < rank_ && other != culprit_; });
  const auto chance = makeRandom<std::array<uint8_t, 1>>().front();
  return ahead * 5ms + ((1 << std::min(defeats_, 8)) - 1) * chance * 50us;
}

void Round::advance() {
  Acceptor& acceptor = setting_.own;
  if (end_.passed()) return acceptor.withdraw({ErrorCode::Timeout, "the ranks have come to no decision in time"});
  highest_ = std::max({highest_, acceptor.promised(), leader_ ? leader_->highestBallot() : Ballot()});
  if (leader_ && leader_->ballot() == highest_) return leader_->advance();
  if (leader_) {
    for (const int rank : leader_->silentRanks()) silent_.insert(rank);
    leader_.reset();
    ++defeats_;
  }
  if (acceptor.hasLeader()) return untilLeading_.reset();
  if (!untilLeading_) untilLeading_.emplace(delayBeforeLeading());
  if (!untilLeading_->passed()) return;
  untilLeading_.reset();
  leader_.emplace(setting_, Ballot{highest_.attempt + 1, rank_});
}

}  // namespace weft::detail
