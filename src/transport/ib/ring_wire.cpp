#include "transport/ib/ring_wire.hpp"

#include <endian.h>
#include <fcntl.h>
#include <unistd.h>

#include <weft/device/atomic.hpp>

namespace weft::detail::ib {

namespace {

constexpr uint32_t kRingBytes = 128 << 10;
constexpr uint32_t kMessageBytes = kRingBytes / 4;
constexpr uint32_t kCreditAt = 2 * kRingBytes;

/// Takes bytes off the front of a list of parts.
class Parts {
 public:
  explicit Parts(std::span<const iovec> parts) : rest_(parts) {}

  /// Calls `copy(part, bytes, bytesBefore)` for up to `limit` more bytes, and returns how many there were.
  template <class Copy>
  uint32_t take(uint32_t limit, Copy copy) {
    uint32_t done = 0;
    while (done < limit && !rest_.empty()) {
      const uint32_t bytes = std::min<size_t>(rest_.front().iov_len - used_, limit - done);
      copy(static_cast<char*>(rest_.front().iov_base) + used_, bytes, done);
      done += bytes;
      used_ = (used_ + bytes) % std::max<size_t>(rest_.front().iov_len, 1);
      if (used_ == 0) rest_ = rest_.subspan(1);
    }
    return done;
  }

 private:
  std::span<const iovec> rest_;
  size_t used_ = 0;
};

File bellOf(const ibv_comp_channel& events) {
  checkSystem(fcntl(events.fd, F_SETFL, O_NONBLOCK), "set up a completion channel");
  return File(checkSystem(fcntl(events.fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "set up a completion channel"));
}

}  // namespace

RingWire::RingWire(std::shared_ptr<SendQueue> queue)
    : queue_(std::move(queue)),
      memory_(queue_->pair().port(), kCreditAt + sizeof(Amount)),
      wakeUpFile_(bellOf(*queue_->pair().events())) {
  for (uint32_t count = 0; count < address().receives; ++count) postReceive();
  arm();  // Unlike a socket, the bell is never writable, so nothing else would give its watcher a first turn.
}

RingWire::~RingWire() {
  if (isBroken_) queue_->noteBreak();  // Halting would hide it from the queue's other users.
  queue_->halt();
}

std::string RingWire::failure() {
  if (isBroken_) queue_->noteBreak();
  const std::optional<Failure> failure = queue_->failure();
  const Port& port = queue_->pair().port();
  return failure ? text("its queue pair on {} failed: {}", port.describe(), port.explain(*failure)) : "";
}

RingAddress RingWire::address() const {
  return {memory_.key().address, memory_.key().remote, queue_->pair().shape().receives};
}

void RingWire::postReceive() {
  ibv_recv_wr request{};
  ibv_recv_wr* refused = nullptr;
  isBroken_ = isBroken_ || ibv_post_recv(&queue_->pair().get(), &request, &refused) != 0;
}

void RingWire::arm() {
  if (!std::exchange(isArmed_, true)) isBroken_ = isBroken_ || ibv_req_notify_cq(queue_->pair().received(), 0) != 0;
}

Wire::Carried RingWire::send(std::span<const iovec> parts) {
  // Pairs with the peer's NIC, which wrote this after the peer had read those bytes.
  const auto credit = std::bit_cast<Amount>(loadAcquire(reinterpret_cast<uint64_t*>(memory_.data() + kCreditAt)));
  const uint32_t longest = std::min(kMessageBytes, queue_->pair().port().address.maxMessage);
  Parts rest(parts);
  size_t total = 0;
  while (sent_.messages - credit.messages < remote_.receives) {
    const uint32_t at = sent_.bytes % kRingBytes;
    char* ring = memory_.data() + kRingBytes + at;
    const uint32_t room = std::min({kRingBytes - (sent_.bytes - credit.bytes), kRingBytes - at, longest});
    const uint32_t bytes =
        rest.take(room, [&](const char* part, size_t size, size_t before) { std::copy_n(part, size, ring + before); });
    const Work work{Work::Kind::Message,
                    bytes,
                    remote_.address + at,
                    remote_.key,
                    memory_.key().local,
                    memory_.key().address + kRingBytes + at,
                    ring,
                    bytes};
    if (bytes == 0 || !queue_->tryAdd(work)) break;
    sent_ = {sent_.bytes + bytes, sent_.messages + 1};
    total += bytes;
  }
  if (total == 0) return {queue_->hasFailed() ? Flow::Closed : Flow::Waiting};
  queue_->post();
  lastUse_ = Clock::now();
  return {Flow::Moved, total};
}

void RingWire::takeMessages() {
  std::array<ibv_wc, 16> completions;
  const int count = ibv_poll_cq(queue_->pair().received(), completions.size(), completions.data());
  isBroken_ = isBroken_ || count < 0;
  for (int index = 0; index < count && !isBroken_; ++index) {
    const uint32_t bytes = be32toh(completions[index].imm_data);
    isBroken_ = completions[index].status != IBV_WC_SUCCESS || bytes > kRingBytes - (arrived_.bytes - bytesRead_);
    if (isBroken_) return;
    arrived_ = {arrived_.bytes + bytes, arrived_.messages + 1};
    postReceive();
  }
}

/// False if it must be tried again.
bool RingWire::grantCredit() {
  const Amount due{bytesRead_, arrived_.messages};
  const bool isWorthIt =
      due.bytes - granted_.bytes >= kMessageBytes || 2 * (due.messages - granted_.messages) >= address().receives;
  if (!isWorthIt) return true;
  const Work work{.kind = Work::Kind::Credit,
                  .remote = remote_.address + kCreditAt,
                  .remoteKey = remote_.key,
                  .value = std::bit_cast<uint64_t>(due)};
  if (!queue_->tryAdd(work)) return false;
  queue_->post();
  granted_ = due;
  return true;
}

/// Polls while more is likely to come, since an interrupt takes ten times as long as a message.
Flow RingWire::awaitMessage() {
  takeMessages();
  if (arrived_.bytes != bytesRead_) return Flow::Moved;
  if (isBroken_ || queue_->hasFailed()) return Flow::Closed;
  if (!grantCredit() || Clock::now() - lastUse_ < kStayAwake) return Flow::Waiting;

  ibv_cq* rang = nullptr;
  for (void* unused = nullptr; verbs().ibv_get_cq_event(queue_->pair().events(), &rang, &unused) == 0;) {
    verbs().ibv_ack_cq_events(rang, 1);
    isArmed_ = false;
  }
  arm();
  takeMessages();  // One that came before the arming rings no bell.
  return arrived_.bytes != bytesRead_ ? Flow::Moved : isBroken_ ? Flow::Closed : Flow::Asleep;
}

Wire::Carried RingWire::receive(std::span<const iovec> parts) {
  if (arrived_.bytes == bytesRead_) {
    if (const Flow flow = awaitMessage(); flow != Flow::Moved) return {flow};
  }
  const uint32_t at = bytesRead_ % kRingBytes;
  const char* ring = memory_.data() + at;
  const auto copyOut = [&](char* part, size_t size, size_t before) { std::copy_n(ring + before, size, part); };
  const uint32_t bytes = Parts(parts).take(std::min(arrived_.bytes - bytesRead_, kRingBytes - at), copyOut);
  bytesRead_ += bytes;
  grantCredit();
  lastUse_ = Clock::now();
  return {Flow::Moved, bytes};
}

}  // namespace weft::detail::ib
