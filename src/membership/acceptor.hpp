#pragma once

#include "membership/paxos.hpp"
#include "net/link.hpp"

namespace weft::detail {

/// A Paxos acceptor for one proposal. It answers leaders on the service thread, even before this rank proposes.
class Acceptor final : public Link::Owner {
 public:
  ~Acceptor() override;

  /// Takes over a leader's link.
  void accept(Link& link);
  void setValue(Bytes value);
  /// These two do nothing once it is over.
  void learn(Decision decision);
  void withdraw(const Fault& reason);

  const Ballot& promised() const { return promised_; }
  bool hasLeader() const { return leader_ != nullptr; }
  const std::set<int>& lostLeaders() const { return lostLeaders_; }
  const std::optional<Decision>& decision() const { return decision_; }
  const std::optional<Fault>& withdrawal() const { return withdrawal_; }
  bool isOver() const { return decision_ || withdrawal_; }
  /// What late ranks must still be told once the team is gone, so that they do not count this rank as exited.
  std::optional<PaxosFrame> tombstoneFrame() const;

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

 private:
  void sendReady();
  void sendOutcome(Link& link) const;

  std::set<std::shared_ptr<Link>> clients_;
  std::optional<Bytes> value_;
  Ballot promised_{};
  Link* leader_ = nullptr;
  std::set<int> lostLeaders_;
  Ballot acceptedIn_{};
  RankValues accepted_;
  std::optional<Decision> decision_;
  std::optional<Fault> withdrawal_;
};

}  // namespace weft::detail
