#pragma once

#include "membership/member_address.hpp"
#include "membership/proposal.hpp"

namespace weft::detail {

/// A leader's link to one acceptor, on the service thread. A link that breaks proves nothing, so it dials again until
/// the acceptor's host says that it has gone, or time is up.
class AcceptorLink final : private Link::Owner {
 public:
  /// `Refused` is from another host, where it may be a firewall's answer.
  enum class Outcome { Open, Exited, Refused, Silent };

  /// The patience with a rank that has been silent before.
  static constexpr std::chrono::seconds kGrace{1};

  /// `heard` gets the acceptor's frames; an exception from it drops the link.
  AcceptorLink(EventLoop& loop, const MemberAddress& own, const MemberAddress& member, uint64_t proposal,
               Duration patience, std::function<void(const Frame&)> heard);
  ~AcceptorLink() override { close(); }
  AcceptorLink(const AcceptorLink&) = delete;
  AcceptorLink& operator=(const AcceptorLink&) = delete;

  /// A new link repeats the latest.
  void send(PaxosFrame type, std::shared_ptr<const Bytes> payload);
  Outcome outcome() const { return outcome_; }

 private:
  void onFrame(Link& /*link*/, Frame frame) override { heard_(frame); }
  void onEnd(Link& link, const LinkEnd& end) override;
  void beginDialling();
  void dial();
  void close();

  EventLoop& loop_;
  const Address address_;
  const Bytes request_;
  LinkOptions options_;
  const std::function<void(const Frame&)> heard_;
  PaxosFrame type_{};
  std::shared_ptr<const Bytes> payload_;
  std::shared_ptr<Link> link_;
  Duration pause_{};
  EventLoop::TimerId dialling_;
  EventLoop::TimerId givingUp_;
  Outcome outcome_ = Outcome::Open;
};

}  // namespace weft::detail
