#pragma once

#include "membership/exit_watch.hpp"
#include "membership/voter.hpp"

namespace weft::detail {

/// Lets any rank of a team reach any other, whatever has become of the team's calls and links, to agree on a motion or
/// to ask for its status. Until then its only sockets are those that watch other hosts for exits.
class Council final : private Link::Owner {
 public:
  /// The team, as the service thread sees it.
  class Witness {
   public:
    virtual ~Witness() = default;
    virtual bool isHealthy() = 0;
    /// Takes over the link of a visitor who asks for this rank's status.
    virtual void reportTo(Link& link) = 0;
  };

  /// Takes visitors from now on. `interface` has port 0, and is empty for a team on one host.
  Council(const Key& secret, const Address& interface);
  ~Council() override;
  Council(const Council&) = delete;
  Council& operator=(const Council&) = delete;

  const Seat& ownSeat() const { return own_; }
  /// Once, before all that follows.
  void seat(int rank, std::vector<Seat> seats);
  int rank() const { return rank_; }
  const std::vector<Seat>& seats() const { return seats_; }
  /// The `interface` for a team of these ranks. It is this team's, even if that has gone down meanwhile.
  Address interfaceFor(const std::vector<int>& ranks) const;
  /// The same on all ranks, and unknown to others.
  Key keyFor(std::string_view purpose) const { return authenticate(secret_, purpose); }
  /// On the service thread. May be null.
  void setWitness(Witness* witness) { witness_ = witness; }

  /// These two give a motion's id and voters. The first is for the next decision by majority, among the members of the
  /// last one; it throws if this rank is not one of them.
  Motion nextByMajority() const;
  Motion nextAmong(std::vector<int> ranks);
  /// Waits for the decision. Throws if there is none that has this rank, or once `findFault` gives one. If that
  /// throws instead, only the wait ends: this rank still votes, and the motion stays the next one.
  Words decide(const Motion& motion, const std::function<std::optional<Fault>()>& findFault);
  /// Only when all its voters are known to be past it.
  void forget(uint64_t motion);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}
  void watchForExits();
  void beat();
  bool hasStoodStillFor(Duration duration);

  const Key secret_;
  const Duration silenceLimit_;
  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const std::shared_ptr<Service> service_ = Service::shared();
  const std::shared_ptr<ExitWatches> exitWatches_ = ExitWatches::shared();
  const Seat own_;
  int rank_ = 0;
  std::vector<Seat> seats_;

  // Only on the caller's thread.
  std::vector<int> members_;
  uint64_t rounds_ = 0;  ///< The id of the latest decision by majority.
  std::map<uint64_t, uint64_t> roundsByList_;
  std::optional<Fault> exclusion_;

  // Only on the service thread.
  std::map<uint64_t, Voter> voters_;
  std::map<int, std::shared_ptr<ExitWatch>> watches_;
  Witness* witness_ = nullptr;
  EventLoop::TimerId beating_;
  Clock::time_point lastBeat_ = Clock::now();
  Duration longestGap_{};
  Clock::time_point gapEnd_;
};

}  // namespace weft::detail
