#pragma once

// Proof that a process on another host has exited. A refused connection is none, because a firewall can send the same
// reset as a closed port. But only the process's own kernel closes an open connection in order, with a FIN. It sends a
// reset instead if data is unread, so these sockets carry no heartbeats.

#include "base/sweeper.hpp"
#include "membership/paxos.hpp"

namespace weft::detail {

class IdleSocket;

/// An idle connection to one process. It lives on the service thread.
class ExitWatch final : private Link::Owner {
 public:
  enum class Proof { None, MayCome, Exited };

  ExitWatch(EventLoop& loop, const MemberAddress& member, Duration silenceLimit);
  ~ExitWatch() override;

  bool isBroken() const;
  /// There is none if the process has gone on from that proposal, since its team may have grown and outlived it.
  Proof proofFor(uint64_t proposal) const;

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override { link_ = nullptr; }

  EventLoop& loop_;
  std::shared_ptr<Link> link_;  ///< Until the process has answered.
  std::shared_ptr<IdleSocket> socket_;
};

/// Both ends of a process's watches, which all its teams share. To its watchers, its end counts as an exit.
class ExitWatches final : private Link::Owner {
 public:
  static std::shared_ptr<ExitWatches> shared();

  ExitWatches();
  ~ExitWatches() override;

  const Token& handlerId() const { return handlerId_; }

  // Only on the service thread.

  /// Watches that member's process for as long as the result is held.
  std::shared_ptr<ExitWatch> watch(const MemberAddress& member, Duration silenceLimit);
  /// This process goes on from a decision that some ranks may not know. TCP puts that ahead of the FIN of its exit.
  void announce(uint64_t proposal);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& /*link*/, const LinkEnd& /*end*/) override {}

  const std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  const std::shared_ptr<Service> service_ = Service::shared();
  const Token handlerId_ = makeRandom<Token>();
  std::map<Token, std::weak_ptr<ExitWatch>> watches_;
  Sweeper watchesSweeper_;
  std::vector<std::shared_ptr<IdleSocket>> watchers_;
  Sweeper watchersSweeper_;
  std::vector<uint64_t> announced_;
};

}  // namespace weft::detail
