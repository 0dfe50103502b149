#include "membership/acceptor_link.hpp"

namespace weft::detail {

AcceptorLink::AcceptorLink(EventLoop& loop, const MemberAddress& own, const MemberAddress& member, uint64_t proposal,
                           Duration patience, std::function<void(const Frame&)> heard)
    : loop_(loop),
      address_(member.addressFrom(own)),
      request_(member.requestFor(proposal)),
      options_{member.service.key, patience, kMaxPaxosBytes},
      heard_(std::move(heard)) {
  beginDialling();
}

void AcceptorLink::send(PaxosFrame type, std::shared_ptr<const Bytes> payload) {
  type_ = type;
  payload_ = std::move(payload);
  if (link_) link_->send(type_, *payload_);
}

void AcceptorLink::beginDialling() {
  loop_.cancel(givingUp_);
  givingUp_ = loop_.after(options_.silenceLimit, [this] {
    if (link_ && link_->isOpen()) return;
    close();
    outcome_ = Outcome::Silent;
  });
  pause_ = std::chrono::milliseconds(1);
  dialling_ = loop_.after({}, [this] { dial(); });
}

void AcceptorLink::dial() {
  link_ = Link::dial(loop_, address_, options_, *this);
  link_->send(ServiceFrame::ToHandler, request_);
  if (payload_) link_->send(type_, *payload_);
}

void AcceptorLink::onEnd(Link& /*link*/, const LinkEnd& end) {
  link_ = nullptr;
  if (end.isRefused || (end.kind == LinkEnd::Kind::Left && end.wasOpen)) {
    close();
    outcome_ = end.isRefused && address_.family() != AF_UNIX ? Outcome::Refused : Outcome::Exited;
  } else if (end.wasOpen) {
    options_.silenceLimit = std::min<Duration>(options_.silenceLimit, kGrace);
    beginDialling();
  } else {
    pause_ = std::min<Duration>(2 * pause_, std::chrono::milliseconds(200));
    dialling_ = loop_.after(pause_, [this] { dial(); });
  }
}

void AcceptorLink::close() {
  loop_.cancel(dialling_);
  loop_.cancel(givingUp_);
  if (link_) std::exchange(link_, nullptr)->leave();
}

}  // namespace weft::detail
