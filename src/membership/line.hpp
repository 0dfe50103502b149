#pragma once

#include "membership/motion.hpp"
#include "membership/seat.hpp"

namespace weft::detail {

/// A leader's link to one voter, on the service thread. A link that breaks proves nothing, so it dials again until the
/// voter's host says that it has gone, or time is up.
class Line final : private Link::Owner {
 public:
  /// `Refused` is from another host, where it may be a firewall's answer.
  enum class Fate { Open, Exited, Refused, Silent };

  /// The patience with a rank that has been silent before.
  static constexpr std::chrono::seconds kGrace{1};

  /// `heard` gets the voter's frames; an exception from it drops the link.
  Line(EventLoop& loop, const Seat& own, const Seat& seat, uint64_t motion, Duration patience,
       std::function<void(const Frame&)> heard);
  ~Line() override { close(); }
  Line(const Line&) = delete;
  Line& operator=(const Line&) = delete;

  /// A new link repeats the latest.
  void send(MotionFrame type, std::shared_ptr<const Bytes> payload);
  Fate fate() const { return fate_; }

 private:
  void onFrame(Link& /*link*/, Frame frame) override { heard_(frame); }
  void onEnd(Link& link, const LinkEnd& end) override;
  void beginDialling();
  void dial();
  void close();

  EventLoop& loop_;
  const Address address_;
  const Bytes visit_;
  LinkOptions options_;
  const std::function<void(const Frame&)> heard_;
  MotionFrame type_{};
  std::shared_ptr<const Bytes> payload_;
  std::shared_ptr<Link> link_;
  Duration pause_{};
  EventLoop::TimerId dialling_;
  EventLoop::TimerId givingUp_;
  Fate fate_ = Fate::Open;
};

}  // namespace weft::detail
