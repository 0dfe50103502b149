#pragma once

#include "membership/exit_watch.hpp"
#include "membership/line.hpp"
#include "membership/voter.hpp"

namespace weft::detail {

/// One attempt to bring a motion to a decision, on the service thread. It invites every voter, this rank's too, waits
/// until it knows where each stands, proposes those that are ready, and decides once a quorum has accepted.
class Leader {
 public:
  /// What this rank knows of exits besides what its lines find.
  struct Exits {
    std::function<bool()> areTrusted;
    std::function<ExitWatch::Proof(int)> proofOf;
  };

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
    Exits exits;
  };

  Leader(const Setting& setting, Ballot ballot);

  /// Takes the next step, if it is time. The last makes the own voter's part over.
  void advance();
  const Ballot& ballot() const { return ballot_; }
  /// The highest that a voter has told of. Once it is above the leader's own, the attempt is over.
  const Ballot& highestBallot() const { return highest_; }
  std::vector<int> silentRanks() const;

 private:
  /// `Missed` is that of a rank that had given none by the time of the proposal.
  enum class Answer { None, Yes, Abstains, Missed };

  struct Standing {
    std::optional<Line> line;
    Answer answer = Answer::None;
    std::optional<Bytes> word;  ///< Empty while its caller has not come.

    bool isOpen() const { return line->fate() == Line::Fate::Open; }
    bool hasAgreed() const { return answer == Answer::Yes && isOpen(); }
    bool isInFavour() const { return hasAgreed() && word; }
    bool isInReach() const { return hasAgreed() || answer == Answer::Abstains; }
  };

  void hear(Standing& standing, const Frame& frame);
  bool isPending(int rank, const Standing& standing) const;
  bool hasExited(int rank, const Standing& standing) const;
  std::optional<Fault> findAbsence() const;
  std::optional<Fault> checkMajority() const;
  bool awaitsProofOfExits();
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
  /// A leader that takes over late must still give the others time to answer.
  const Deadline firstAnswers_{Line::kGrace};
  std::optional<Deadline> proofs_;
};

}  // namespace weft::detail
