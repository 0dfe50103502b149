#include "net/heartbeat_link.hpp"

#include <sys/epoll.h>

#include "net/socket.hpp"

namespace weft::detail {

namespace {

using namespace std::chrono_literals;
using Kind = LinkEnd::Kind;

constexpr uint16_t kPing = 0xff00;
constexpr uint16_t kPong = 0xff01;
constexpr uint16_t kGoodbye = 0xff02;

constexpr const char* kForeign = "belongs to another job, program or release of Weft";

/// Silence is counted in ticks, not by the clock, so that a job that is stopped and resumed as a whole survives.
constexpr int kFewestTicks = 8;
/// A link ends at most two ticks later than its limit after the peer has stopped.
constexpr Duration kLongestTick = 400ms;
/// More than a process has descriptors to send.
constexpr size_t kMaxQueuedFrames = 1 << 17;
/// Lets other links have their turn.
constexpr int kReadsPerTurn = 64;

/// Room for a payload grows as it arrives, so that a header alone cannot claim much memory.
size_t roomFor(size_t payloadBytes, size_t received) {
  return std::min(payloadBytes, std::max<size_t>(4 * received, 64 << 10));
}

bool wouldBlock(ssize_t result) { return result < 0 && (errno == EAGAIN || errno == EINTR); }

}  // namespace

Link::Link(EventLoop& loop, Handshake::Role role, const LinkOptions& options, Owner& owner)
    : loop_(loop), options_(options), owner_(&owner), handshake_(role, options.key) {}

std::shared_ptr<Link> Link::dial(EventLoop& loop, const Address& address, const LinkOptions& options, Owner& owner) {
  auto link = std::make_shared<Link>(loop, Handshake::Role::Client, options, owner);
  link->address_ = address;
  link->socket_ = openSocket(address.family());
  link->tick();
  loop.after(0ms, [link] { link->connect(); });
  return link;
}

std::shared_ptr<Link> Link::accept(EventLoop& loop, File socket, const LinkOptions& options, Owner& owner) {
  auto link = std::make_shared<Link>(loop, Handshake::Role::Server, options, owner);
  link->socket_ = std::move(socket);
  loop.watch(link->socket_, EPOLLIN | EPOLLOUT, link);
  link->tick();
  link->beginHandshake();
  return link;
}

void Link::connect() {
  if (state_ == State::Closed) return;
  keepNetworkErrors(socket_, address_.family(), true);
  if (::connect(socket_.get(), address_.get(), address_.size()) == 0 || errno == EINPROGRESS) {
    loop_.watch(socket_, EPOLLIN | EPOLLOUT, shared_from_this());
  } else if (errno == EAGAIN) {  // A Unix listener's backlog is full.
    loop_.after(5ms, [link = shared_from_this()] { link->connect(); });
  } else {
    endAfterHangUp(errno);
  }
}

/// The pause grows, or many slow diallers could push each other out for ever. `silenceLimit` bounds all tries.
void Link::redial() {
  redialPause_ = std::clamp<Duration>(2 * redialPause_, 5ms, 1s);
  loop_.after(redialPause_, [link = shared_from_this()] { link->connect(); });
  loop_.forget(socket_);
  socket_ = openSocket(address_.family());
  state_ = State::Connecting;
  handshake_ = Handshake(Handshake::Role::Client, options_.key);
  proofs_.clear();
  blocked_ = true;
  hasPeerHello_ = false;
}

void Link::turnAway() {
  if (state_ != State::Handshaking) return;
  sendSome(socket_, Handshake::comeAgain(), {});
  end(Kind::Rejected, "had not proved the key when others needed its place");
}

void Link::beginHandshake() {
  state_ = State::Handshaking;
  incoming_.resize(handshake_.expectedBytes());
  proofs_.push_back({handshake_.opening(), {}, {}});
}

void Link::tick() {
  const int64_t ticks = std::max<int64_t>(kFewestTicks, options_.silenceLimit / kLongestTick + 1);
  if (++silentTicks_ > ticks + 1) {
    return end(Kind::Lost, text("has been silent for {} s, so it is frozen or cut off (WEFT_HEARTBEAT_TIMEOUT)",
                                toSeconds(options_.silenceLimit)));
  }
  if (isOpen() && silentTicks_ > 1) afterDelivered({});
  ticker_ = loop_.after(options_.silenceLimit / ticks, [link = shared_from_this()] { link->tick(); });
}

void Link::enqueue(uint16_t type, Bytes payload, File file) {
  if (state_ == State::Closed || mute_) return;
  const Header header{static_cast<uint32_t>(payload.size()), type, static_cast<uint16_t>(file ? 1 : 0)};
  constexpr size_t kWorthJoining = 4096;
  Writer front;
  front.put(header);
  if (payload.size() <= kWorthJoining) front.putRaw(std::exchange(payload, {}));
  frames_.push_back({front.take(), std::move(file), {}});
  if (!payload.empty()) frames_.push_back({std::move(payload), {}, {}});
  transmit();
}

void Link::report(Done done, bool reached) {
  if (done) loop_.post([done = std::move(done), reached] { done(reached); });
}

void Link::afterSent(Done done) {
  if (frames_.empty()) return report(std::move(done), state_ != State::Closed);
  frames_.push_back({{}, {}, std::move(done)});
}

void Link::afterDelivered(Done done) {
  if (state_ == State::Closed) return report(std::move(done), false);
  awaitingPong_.push_back(std::move(done));
  enqueue(kPing, {});
}

void Link::leave() {
  const auto self = shared_from_this();
  owner_ = nullptr;
  if (!isOpen()) return drop();
  enqueue(kGoodbye, {});
  mute_ = leaving_ = true;
  if (frames_.empty()) drop();
}

void Link::drop() {
  if (state_ == State::Closed) return;
  const auto self = shared_from_this();
  state_ = State::Closed;
  owner_ = nullptr;
  loop_.cancel(ticker_);
  loop_.forget(socket_);
  socket_ = File();
  files_.clear();
  for (Outgoing& unsent : std::exchange(frames_, {})) report(std::move(unsent.done), false);
  for (Done& done : std::exchange(awaitingPong_, {})) report(std::move(done), false);
}

void Link::dropAfter(Duration delay) {
  const auto self = shared_from_this();
  loop_.forget(socket_);
  loop_.after(delay, [closing = std::make_shared<File>(std::move(socket_))] {});
  drop();
}

File Link::takeSocket() {
  const auto self = shared_from_this();
  File taken;
  if (isOpen() && proofs_.empty() && frames_.empty()) {
    loop_.forget(socket_);
    taken = std::move(socket_);
  }
  drop();
  return taken;
}

void Link::end(Kind kind, const std::string& reason, bool isRefused) {
  const auto self = shared_from_this();
  Owner* owner = owner_;
  const bool wasOpen = isOpen();
  drop();
  if (owner != nullptr) owner->onEnd(*this, {kind, reason, wasOpen, isRefused});
}

void Link::onExit() {
  Owner* owner = owner_;
  leave();
  if (owner != nullptr) owner->onEnd(*this, {Kind::Left, "is out of reach, because this process is exiting", false});
}

pid_t Link::peerProcess() const { return detail::peerProcess(socket_); }

void Link::onReady(uint32_t /*events*/) {
  try {
    if (state_ == State::Connecting) {
      if (isConnectedToItself(socket_)) return endAfterHangUp(ECONNREFUSED);
      beginHandshake();  // If connecting has failed, the read says why.
    }
    receive();
    transmit();
    if (leaving_ && frames_.empty()) drop();
  } catch (const std::exception& error) {
    end(Kind::Lost, text("sent something that could not be handled ({})", messageOf(error)));
  }
}

void Link::transmit() {
  if (state_ == State::Connecting || state_ == State::Closed) return;
  const bool blocked = !transmit(proofs_) || (isOpen() && !transmit(frames_));
  if (blocked != blocked_) loop_.rewatch(socket_, blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  blocked_ = blocked;
}

bool Link::transmit(std::deque<Outgoing>& queue) {
  for (; !queue.empty(); queue.pop_front()) {
    Outgoing& next = queue.front();
    while (next.sent < next.bytes.size()) {
      const ssize_t sent = sendSome(socket_, ByteView(next.bytes).subspan(next.sent), next.file);
      if (wouldBlock(sent)) return false;
      if (sent < 0) {
        // The peer's goodbye may still be unread, so the reading side decides how the link ended.
        shutdown(socket_.get(), SHUT_RDWR);
        return false;
      }
      if (blocked_ && isOpen()) silentTicks_ = 0;  // A peer that makes room is alive, though our ping is stuck in line.
      next.sent += sent;
      next.file = File();
    }
    report(std::move(next.done), true);
  }
  return true;
}

void Link::receive() {
  for (int reads = 0; reads < kReadsPerTurn && (isOpen() || state_ == State::Handshaking); ++reads) {
    const ssize_t count = receiveSome(socket_, std::span(incoming_).subspan(received_), files_);
    if (wouldBlock(count)) return;
    if (count <= 0) return endAfterHangUp(count < 0 ? errno : ECONNRESET);
    if (files_.size() > (isOpen() ? 1 : 0)) throwInvalid("a file that nobody asked for");
    if (isOpen()) silentTicks_ = 0;
    received_ += count;
    if (!isOpen() && !handshake_.mayStartWith(ByteView(incoming_).first(received_)))
      return end(Kind::Rejected, kForeign);
    if (received_ < incoming_.size()) continue;
    if (header_ && received_ < header_->payloadBytes) {
      incoming_.resize(roomFor(header_->payloadBytes, received_));
    } else {
      received_ = 0;
      consume(std::exchange(incoming_, Bytes(sizeof(Header))));
    }
  }
}

void Link::endAfterHangUp(int error) {
  if (isOpen()) return end(Kind::Lost, "died, or its link broke");
  if (hasPeerHello_) return end(Kind::Rejected, "hung up when shown this job's key");
  // A firewall's refusal gives the same error as a closed port, but comes as an ICMP message.
  if (error == ECONNREFUSED && address_.family() != AF_UNIX && hasNetworkError(socket_)) {
    return end(Kind::Unreachable, "cannot be reached (a firewall refuses the connection)");
  }
  const bool isClosed = error == ECONNREFUSED || error == ECONNRESET;
  end(Kind::Unreachable, text("cannot be reached ({})", isClosed ? "nothing listens there" : describeErrno(error)),
      error == ECONNREFUSED);
}

void Link::consume(Bytes bytes) {
  if (state_ == State::Handshaking) {
    if (options_.needsOwnUser && !isOwnUsers(socket_)) return end(Kind::Rejected, "belongs to another user");
    if (bytes == Handshake::comeAgain()) return redial();
    std::optional<Bytes> answer = handshake_.advance(bytes);
    hasFailedProof_ = !answer;
    if (!answer) return end(Kind::Rejected, kForeign);
    if (!std::exchange(hasPeerHello_, true) && !address_.empty()) keepNetworkErrors(socket_, address_.family(), false);
    proofs_.push_back({std::move(*answer), {}, {}});
    if (handshake_.expectedBytes() == 0) {
      state_ = State::Open;
      silentTicks_ = 0;
    } else {
      incoming_.resize(handshake_.expectedBytes());
    }
    return;
  }
  if (!header_) {
    header_ = Reader(bytes, "frame").get<Header>();
    if (header_->payloadBytes > options_.maxPayloadBytes) {
      throwInvalid("a frame of {} bytes, where the limit is {}", header_->payloadBytes, options_.maxPayloadBytes);
    }
    if (header_->payloadBytes > 0) return incoming_.resize(roomFor(header_->payloadBytes, 0));
    bytes.clear();
  }
  const Header header = *header_;
  header_.reset();
  Frame frame{header.type, std::move(bytes), {}};
  if (header.hasFile != 0) {
    if (files_.empty()) throwInvalid("a file, which this process has no free descriptor for; see ulimit -n");
    frame.file = std::move(files_.front());
    files_.pop_front();
  }
  dispatch(std::move(frame));
}

void Link::dispatch(Frame frame) {
  if (frames_.size() > kMaxQueuedFrames) throwInvalid("requests, whose answers it does not read");
  if (frame.type == kPing) {
    enqueue(kPong, {});
  } else if (frame.type == kPong) {
    if (awaitingPong_.empty()) throwInvalid("an answer to no question");
    report(std::move(awaitingPong_.front()), true);
    awaitingPong_.pop_front();
  } else if (frame.type == kGoodbye) {
    end(Kind::Left, "has left");
  } else if (owner_ != nullptr) {
    owner_->onFrame(*this, std::move(frame));
  }
}

}  // namespace weft::detail
