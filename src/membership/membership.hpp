#pragma once

#include "base/rank_names.hpp"
#include "membership/exit_proof.hpp"
#include "membership/paxos.hpp"

namespace weft::detail {

using TeamId = std::array<uint8_t, 4>;

/// Lets any rank of a team reach any other, whatever has become of the team's calls and links, to agree on a proposal
/// or to ask for its status. Until then its only sockets are those that watch other hosts for exits.
class Membership final : private Link::Owner {
 public:
  /// The team, as the service thread sees it.
  class StatusSource {
   public:
    virtual ~StatusSource() = default;
    virtual bool isHealthy() = 0;
    /// Takes over the link of a client who asks for this rank's status.
    virtual void reportTo(Link& link) = 0;
  };

  /// Accepts links from now on. `interface` has port 0, and is empty for a team on one host.
  Membership(const Key& secret, const Address& interface);
  ~Membership() override;

  const MemberAddress& ownAddress() const { return own_; }
  /// Call it once, before any method below.
  void setRanks(int rank, std::vector<MemberAddress> addresses, RankNames names = {});
  const RankNames& names() const { return names_; }
  int rank() const { return rank_; }
  const std::vector<MemberAddress>& addresses() const { return addresses_; }
  /// The `interface` for a team of these ranks. It is this team's, even if that has gone down meanwhile.
  Address interfaceFor(const std::vector<int>& ranks) const;
  /// The same on all ranks, and unknown to others.
  Key keyFor(std::string_view purpose) const { return authenticate(secret_, purpose); }
  /// The same on all ranks of the team whose rank 0 is at `first`. The teams of one split share a secret.
  TeamId teamId(const MemberAddress& first) const;
  TeamId teamId() const { return teamId(addresses_.front()); }
  /// On the service thread. May be null.
  void setStatusSource(StatusSource* statusSource) { statusSource_ = statusSource; }

  /// These two give a proposal's id and acceptors. The first is for the next decision by majority, among the members of
  /// the last one; it throws if this rank is not one of them.
  Proposal nextByMajority() const;
  Proposal nextAmong(std::vector<int> ranks);
  /// Waits for the decision. Throws if there is none that has this rank, or once `findFault` gives one. If that
  /// throws instead, only the wait ends: this rank still votes, and the proposal stays the next one.
  RankValues decide(const Proposal& proposal, const std::function<std::optional<Fault>()>& findFault);
  /// Drops a proposal's acceptor. All ranks must be known to have finished with it.
  void forget(uint64_t proposal);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}
  void watchForExits();
  void measureStall();
  bool hasStalledFor(Duration duration);

  const Key secret_;
  const Duration silenceLimit_;
  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const std::shared_ptr<Service> service_ = Service::shared();
  const std::shared_ptr<ExitWatches> exitWatches_ = ExitWatches::shared();
  const MemberAddress own_;
  int rank_ = 0;
  std::vector<MemberAddress> addresses_;
  RankNames names_;

  // Only on the caller's thread.
  std::vector<int> members_;
  uint64_t rounds_ = 0;  ///< The id of the latest decision by majority.
  std::map<uint64_t, uint64_t> roundsByList_;
  std::optional<Fault> exclusion_;

  // Only on the service thread.
  std::map<uint64_t, Acceptor> acceptors_;
  std::map<int, std::shared_ptr<ExitWatch>> watches_;
  StatusSource* statusSource_ = nullptr;
  EventLoop::TimerId stallTimer_;
  Clock::time_point lastTick_ = Clock::now();
  Duration longestGap_{};
  Clock::time_point gapEnd_;
};

}  // namespace weft::detail
