#include "membership/sitting.hpp"

namespace weft::detail {

using namespace std::chrono_literals;

Sitting::Sitting(EventLoop& loop, const std::vector<Seat>& seats, int rank, const Motion& motion, Voter& voter,
                 Duration silenceLimit, Leader::Exits exits)
    : rank_(rank),
      culprit_(motion.cause && motion.cause->culprit < std::ssize(seats) ? motion.cause->culprit : -1),
      setting_{loop,
               seats,
               motion,
               voter,
               [this](int other) { return isLate(other); },
               [=, this](int other) {
                 return isSuspect(other) ? std::min<Duration>(Line::kGrace, silenceLimit) : silenceLimit;
               },
               std::move(exits)},
      end_(std::min<Duration>(kForever, motion.timeout + silenceLimit) * 2 + 10s + delayBeforeLeading()) {
  voter.speak(motion.word);
}

/// A host that has lost its power or its cable takes all its ranks along.
bool Sitting::isSuspect(int rank) const {
  if (rank == rank_) return false;
  if (rank == culprit_ || silent_.contains(rank) || setting_.own.lostLeaders().contains(rank)) return true;
  const uint64_t host = setting_.seats[rank].host;
  return culprit_ >= 0 && host == setting_.seats[culprit_].host && host != setting_.seats[rank_].host;
}

bool Sitting::isLate(int rank) const {
  const Motion& motion = setting_.motion;
  const bool wasLate = rank == culprit_ && !motion.needsAll && motion.cause && motion.cause->code == ErrorCode::Timeout;
  return Clock::now() - start_ > (wasLate ? std::min<Duration>(Line::kGrace, motion.timeout) : motion.timeout);
}

/// Ranks step forward one after the other, more slowly than a leader invites them. Rivals back off at random.
Duration Sitting::delayBeforeLeading() const {
  const std::vector<int>& voters = setting_.motion.voters;
  const auto ahead = std::ranges::count_if(voters, [&](int other) { return other < rank_ && other != culprit_; });
  const auto chance = makeRandom<std::array<uint8_t, 1>>().front();
  return ahead * 5ms + ((1 << std::min(defeats_, 8)) - 1) * chance * 50us;
}

void Sitting::advance() {
  Voter& voter = setting_.own;
  if (end_.passed()) return voter.withdraw({ErrorCode::Timeout, "the ranks have come to no decision in time"});
  highest_ = std::max({highest_, voter.promised(), leader_ ? leader_->highestBallot() : Ballot()});
  if (leader_ && leader_->ballot() == highest_) return leader_->advance();
  if (leader_) {
    for (const int rank : leader_->silentRanks()) silent_.insert(rank);
    leader_.reset();
    ++defeats_;
  }
  if (voter.hasLeader()) return untilLeading_.reset();
  if (!untilLeading_) untilLeading_.emplace(delayBeforeLeading());
  if (!untilLeading_->passed()) return;
  untilLeading_.reset();
  leader_.emplace(setting_, Ballot{highest_.attempt + 1, rank_});
}

}  // namespace weft::detail
