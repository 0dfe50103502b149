#pragma once

#include "base/rank_names.hpp"
#include "membership/exit_proof.hpp"
#include "membership/paxos.hpp"

namespace weft::detail {

/// A leader's link to one acceptor, on the service thread. A link that breaks proves nothing, so it dials again until
/// the acceptor's host says that it has gone, or time is up.
class AcceptorLink final : private Link::Owner {
 public:
  /// `Refused` is from another host, where it may be a firewall's answer.
  enum class Outcome { Open, Exited, Refused, Silent };

  /// The silence limit for a rank that has been silent before.
  static constexpr std::chrono::seconds kGrace{1};

  /// `onAnswer` gets the acceptor's frames; an exception from it drops the link.
  AcceptorLink(EventLoop& loop, const MemberAddress& own, const MemberAddress& member, uint64_t proposal,
               Duration silenceLimit, std::function<void(const Frame&)> onAnswer);
  ~AcceptorLink() override { close(); }

  /// After a redial, the latest frame is sent again.
  void send(PaxosFrame type, std::shared_ptr<const Bytes> payload);
  Outcome outcome() const { return outcome_; }

 private:
  void onFrame(Link& /*link*/, Frame frame) override { onAnswer_(frame); }
  void onEnd(Link& link, const LinkEnd& end) override;
  void beginDialling();
  void dial();
  void close();

  EventLoop& loop_;
  const Address address_;
  const Bytes request_;
  LinkOptions options_;
  const std::function<void(const Frame&)> onAnswer_;
  PaxosFrame type_{};
  std::shared_ptr<const Bytes> payload_;
  std::shared_ptr<Link> link_;
  Duration pause_{};
  EventLoop::TimerId dialling_;
  EventLoop::TimerId givingUp_;
  Outcome outcome_ = Outcome::Open;
};

/// One attempt to bring a proposal to a decision, on the service thread. It invites every acceptor, this rank's too,
/// waits until it knows where each stands, proposes those that are ready, and decides once a quorum has accepted.
class Leader {
 public:
  /// What this rank knows of exits besides what its links find.
  struct Exits {
    std::function<bool()> areTrusted;
    std::function<ExitWatch::Proof(int)> proofOf;
  };

  /// All of it outlives the leader.
  struct Context {
    EventLoop& loop;
    const std::vector<MemberAddress>& addresses;
    const RankNames& names;
    const Proposal& proposal;
    Acceptor& own;
    /// Whether a rank that is alive has run out of time to propose.
    std::function<bool(int)> isLate;
    /// How long a rank may be silent.
    std::function<Duration(int)> silenceLimit;
    Exits exits;
  };

  Leader(const Context& context, Ballot ballot);

  /// Takes the next step, if it is time. The last step ends this rank's acceptor.
  void advance();
  const Ballot& ballot() const { return ballot_; }
  /// The highest that an acceptor has told of. Once it is above the leader's own, the attempt is over.
  const Ballot& highestBallot() const { return highest_; }
  std::vector<int> silentRanks() const;

 private:
  /// `Missed` is that of a rank that had given none by the time of the proposal.
  enum class Answer { None, Yes, Abstains, Missed };

  struct AcceptorState {
    std::optional<AcceptorLink> link;
    Answer answer = Answer::None;
    std::optional<Bytes> value;  ///< Empty until that rank proposes.

    bool isOpen() const { return link->outcome() == AcceptorLink::Outcome::Open; }
    bool hasAgreed() const { return answer == Answer::Yes && isOpen(); }
    bool isInFavour() const { return hasAgreed() && value; }
    bool isInReach() const { return hasAgreed() || answer == Answer::Abstains; }
  };

  void onAnswer(AcceptorState& state, const Frame& frame);
  bool isPending(int rank, const AcceptorState& state) const;
  bool hasExited(int rank, const AcceptorState& state) const;
  std::optional<Fault> findMissingRank() const;
  std::optional<Fault> checkMajority() const;
  bool awaitsProofOfExits();
  void propose();
  void decide(Decision decision);
  void fail(const Fault& reason);
  void sendToAll(PaxosFrame type, Bytes payload);

  const Context& context_;
  const Ballot ballot_;
  Ballot highest_;
  std::map<int, AcceptorState> states_;
  Ballot adoptedFrom_{};
  RankValues proposedValues_;
  bool hasProposed_ = false;
  /// A leader that takes over late must still give the others time to answer.
  const Deadline firstAnswers_{AcceptorLink::kGrace};
  std::optional<Deadline> proofs_;
};

}  // namespace weft::detail
