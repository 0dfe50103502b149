#include "transport/tcp/dial.hpp"

namespace weft::detail {

Dial::Dial(const Peer& peer, const Address& address, ServiceFrame kind, uint32_t number, Done done)
    : address_(address), done_(std::move(done)) {
  loop_->call([&] {
    link_ = Link::dial(*loop_, address, peer.linkOptions(), *this);
    link_->sendLast(kind, Writer().put(peer.endpoints()).put(number).take());
  });
}

Dial::~Dial() {
  loop_->tearDown([this] { std::exchange(link_, nullptr)->drop(); });
}

void Dial::onFrame(Link& link, Frame frame) {
  Reader(frame.payload, "answer").require(frame.as<ServiceFrame>() == ServiceFrame::Done);
  done_(link.takeSocket(), "hung up");
}

void Dial::onEnd(Link& /*link*/, const LinkEnd& end) {
  done_({}, end.wasOpen || address_.family() == AF_UNIX ? end.reason : end.reason + " at " + address_.toString());
}

}  // namespace weft::detail
