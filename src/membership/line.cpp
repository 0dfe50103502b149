#include "membership/line.hpp"

namespace weft::detail {

Line::Line(EventLoop& loop, const Seat& own, const Seat& seat, uint64_t motion, Duration patience,
           std::function<void(const Frame&)> heard)
    : loop_(loop),
      address_(seat.addressFrom(own)),
      visit_(seat.visit(motion)),
      options_{seat.service.key, patience, kMaxMotionBytes},
      heard_(std::move(heard)) {
  beginDialling();
}

void Line::send(MotionFrame type, std::shared_ptr<const Bytes> payload) {
  type_ = type;
  payload_ = std::move(payload);
  if (link_) link_->send(type_, *payload_);
}

void Line::beginDialling() {
  loop_.cancel(givingUp_);
  givingUp_ = loop_.after(options_.silenceLimit, [this] {
    if (link_ && link_->isOpen()) return;
    close();
    fate_ = Fate::Silent;
  });
  pause_ = std::chrono::milliseconds(1);
  dialling_ = loop_.after({}, [this] { dial(); });
}

void Line::dial() {
  link_ = Link::dial(loop_, address_, options_, *this);
  link_->send(ServiceFrame::Visit, visit_);
  if (payload_) link_->send(type_, *payload_);
}

void Line::onEnd(Link& /*link*/, const LinkEnd& end) {
  link_ = nullptr;
  if (end.isRefused || (end.kind == LinkEnd::Kind::Left && end.wasOpen)) {
    close();
    fate_ = end.isRefused && address_.family() != AF_UNIX ? Fate::Refused : Fate::Exited;
  } else if (end.wasOpen) {
    options_.silenceLimit = std::min<Duration>(options_.silenceLimit, kGrace);
    beginDialling();
  } else {
    pause_ = std::min<Duration>(2 * pause_, std::chrono::milliseconds(200));
    dialling_ = loop_.after(pause_, [this] { dial(); });
  }
}

void Line::close() {
  loop_.cancel(dialling_);
  loop_.cancel(givingUp_);
  if (link_) std::exchange(link_, nullptr)->leave();
}

}  // namespace weft::detail
