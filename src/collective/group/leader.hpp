#pragma once

#include "collective/group/line.hpp"
#include "collective/group/voter.hpp"

namespace weft::detail {

/// One attempt to bring a motion to a decision, on the service thread. It invites every voter, this rank's too, waits
/// until it knows where each stands, proposes those that are ready, and decides once a quorum has accepted.
class Leader {
 public:
  /// All of it outlives the leader.
  struct Setting {
    EventLoop& loop;
    const std::vector<Seat>& seats;
    const Motion& motion;
    Voter& own;
    /// Whether a rank that is alive has had its time to come.
    std::function<bool(int)> isLate;
    /// How long a rank may be silent.
    std::function<Duration(int)> patience;
    std::function<bool()> trustsExits;
  };

  Leader(const Setting& setting, Ballot ballot);

  /// Takes the next step, if it is time. The last makes the own voter's part over.
  void advance();
  const Ballot& ballot() const { return ballot_; }
  /// The highest that a voter has told of. Once it is above the leader's own, the attempt is over.
  const Ballot& highestBallot() const { return highest_; }
  std::vector<int> silentRanks() const;

 private:
  enum class Answer { None, Yes, No };

  struct Standing {
    std::optional<Line> line;
    Answer answer = Answer::None;
    Bytes word;
  };

  void hear(Standing& standing, const Frame& frame);
  bool isPending(int rank, const Standing& standing) const;
  std::optional<Fault> checkQuorum() const;
  void propose();
  void decide(Decision decision);
  void lose(const Fault& reason);
  void sendToAll(MotionFrame type, Bytes payload);

  const Setting& setting_;
  const Ballot ballot_;
  Ballot highest_;
  std::map<int, Standing> standings_;
  Ballot adoptedFrom_{};
  Words proposal_;
  bool hasProposed_ = false;
};

}  // namespace weft::detail
