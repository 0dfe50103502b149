#include "transport/tcp/wire.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

namespace weft::detail {

namespace {

class SocketWire final : public Wire {
 public:
  explicit SocketWire(File socket) : socket_(std::move(socket)) {}

  const File& wakeUpFile() const override { return socket_; }
  bool checksMemory() const override { return true; }

  Carried send(std::span<const iovec> parts) override {
    const msghdr message = messageOf(parts);
    return outcomeOf(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
  }

  Carried receive(std::span<const iovec> parts) override {
    msghdr message = messageOf(parts);
    return outcomeOf(recvmsg(socket_.get(), &message, 0));
  }

  bool finish() override {
    shutdown(socket_.get(), SHUT_WR);
    int unconfirmed = 0;
    ioctl(socket_.get(), SIOCOUTQ, &unconfirmed);
    return unconfirmed == 0;
  }

 private:
  static msghdr messageOf(std::span<const iovec> parts) {
    msghdr message{};
    message.msg_iov = const_cast<iovec*>(parts.data());
    message.msg_iovlen = parts.size();
    return message;
  }

  static Carried outcomeOf(ssize_t result) {
    if (result > 0) return {Flow::Moved, static_cast<size_t>(result)};
    if (result == 0) return {Flow::Closed};
    if (errno == EFAULT) throwInvalid("its memory is read-only, or has been freed");
    if (errno == EINTR || errno == ENOBUFS || errno == ENOMEM) return {Flow::Waiting};
    return {errno == EAGAIN ? Flow::Asleep : Flow::Closed};
  }

  File socket_;
};

}  // namespace

std::unique_ptr<Wire> wireOver(File socket) {
  return socket ? std::make_unique<SocketWire>(std::move(socket)) : nullptr;
}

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
