#include "transport/stream/frame_reader.hpp"

#include <sys/socket.h>

#include "transport/stream/staging.hpp"

namespace weft::detail {

Flow flowAfterNoBytes(ssize_t result) {
  if (result == 0) return Flow::Closed;
  if (errno == EFAULT) throwInvalid("its memory is read-only, or has been freed");
  if (errno == EINTR || errno == ENOBUFS || errno == ENOMEM) return Flow::Waiting;
  return errno == EAGAIN ? Flow::Asleep : Flow::Closed;
}

Flow FrameReader::await(const File& socket, size_t bytes) {
  while (end_ - begin_ < bytes) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
    const ssize_t received = recv(socket.get(), buffer_.data() + end_, buffer_.size() - end_, 0);
    if (received <= 0) return flowAfterNoBytes(received);
    end_ += received;
  }
  return Flow::Moved;
}

ByteView FrameReader::takeBuffered(size_t limit) {
  const ByteView taken = buffered().first(std::min(limit, buffered().size()));
  skip(taken.size());
  return taken;
}

Flow FrameReader::receive(const File& socket, Body& body, Ticket& ticket) {
  if (body.gpu()) return receiveStaged(socket, body, ticket);
  if (!buffered().empty()) {
    body.fill(takeBuffered(body.bytesLeft()));
    return Flow::Moved;
  }
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(body.rest().data());
  message.msg_iovlen = body.rest().size();
  const auto held = body.hold();
  const ssize_t received = recvmsg(socket.get(), &message, 0);
  if (received <= 0) return flowAfterNoBytes(received);
  body.advance(received);
  return Flow::Moved;
}

// The slot is given up before this returns, so a peer that stalls in mid-frame holds none.
Flow FrameReader::receiveStaged(const File& socket, Body& body, Ticket& ticket) {
  std::optional<StagingSlot> slot = StagingSlot::take(StagingSlot::Use::Receive, body.gpu());
  if (!slot) return Flow::Waiting;
  const ByteView first = takeBuffered(body.bytesLeft());
  std::ranges::copy(first, slot->data());
  size_t staged = first.size();
  while (staged < body.bytesLeft()) {
    const ssize_t received = recv(socket.get(), slot->data() + staged, body.bytesLeft() - staged, 0);
    if (received <= 0 && staged == 0) return flowAfterNoBytes(received);
    if (received <= 0) break;
    staged += received;
  }
  const auto held = body.hold();
  ticket = slot->copy(body.copiesFrom(slot->data(), staged));
  body.advance(staged);
  return Flow::Moved;
}

}  // namespace weft::detail
