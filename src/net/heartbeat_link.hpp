#pragma once

#include <deque>

#include "net/address.hpp"
#include "net/event_loop.hpp"
#include "net/handshake.hpp"

namespace weft::detail {

struct Frame {
  uint16_t type;
  Bytes payload;
  File file;

  template <class Type>
  Type as() const {
    return static_cast<Type>(type);
  }
};

struct LinkOptions {
  Key key;
  /// A peer that stays silent this long, although asked, is lost.
  Duration silenceLimit;
  uint32_t maxPayloadBytes;
  /// For a key that is no secret. Only a peer at a Unix socket can meet this.
  bool needsOwnUser = false;
};

struct LinkEnd {
  enum class Kind {
    Left,         ///< The peer said goodbye.
    Lost,         ///< It vanished, fell silent or broke the protocol.
    Unreachable,  ///< Nobody listens at the address, or the listener closed.
    Rejected,     ///< Somebody listens who does not share the key.
  };

  Kind kind;
  /// Completes a sentence about the peer, such as "rank 3 ...".
  std::string reason;
  /// Whether the peer had proved itself.
  bool wasOpen;
  /// The peer's host has said that nothing listens there, which is more than silence or a missing route.
  bool isRefused = false;
};

/// An authenticated stream of frames, which notices when its peer is gone. Nothing is parsed before the peer has proved
/// that it holds the key. A link lives on the service thread, and keeps itself alive until it ends.
class Link final : public EventLoop::Watcher, public std::enable_shared_from_this<Link> {
 public:
  /// Hears nothing more after `onEnd`, or once it has called `leave` or `drop`. No callback comes from within a call
  /// that the owner makes.
  class Owner {
   public:
    Owner() = default;
    virtual ~Owner() = default;
    // Links keep its address.
    Owner(const Owner&) = delete;
    Owner& operator=(const Owner&) = delete;

    /// An exception ends the link.
    virtual void onFrame(Link& link, Frame frame) = 0;
    virtual void onEnd(Link& link, const LinkEnd& end) = 0;
  };

  /// Told whether the link lasted long enough.
  using Done = std::function<void(bool)>;

  static std::shared_ptr<Link> dial(EventLoop& loop, const Address& address, const LinkOptions& options, Owner& owner);
  static std::shared_ptr<Link> accept(EventLoop& loop, File socket, const LinkOptions& options, Owner& owner);

  Link(EventLoop& loop, Handshake::Role role, const LinkOptions& options, Owner& owner);

  /// Queues a frame. `type` is an enumerator of the owner's, below 0xff00.
  template <class Type>
  void send(Type type, Bytes payload = {}, File file = {}) {
    enqueue(static_cast<uint16_t>(type), std::move(payload), std::move(file));
  }
  /// The same, but nothing follows it, not even a heartbeat, so that the socket can be put to another use.
  template <class Type>
  void sendLast(Type type, Bytes payload = {}) {
    send(type, std::move(payload));
    mute_ = true;
  }
  /// Ends the link, as `drop` does, but leaves the socket open. Empty if the kernel does not have all frames yet.
  File takeSocket();
  /// Calls `done` once the kernel has all earlier frames.
  void afterSent(Done done);
  /// Calls `done` once the peer's owner has been given all earlier frames.
  void afterDelivered(Done done);
  /// Says goodbye after the queued frames.
  void leave();
  /// Closes at once.
  void drop();
  /// The same, but the socket itself stays open that long.
  void dropAfter(Duration delay);
  /// Ends an accepted link, unless it is open, in a way that makes its dialler try again. The owner hears of it.
  void turnAway();

  void handOver(Owner& owner) { owner_ = &owner; }
  void allowPayloads(uint32_t bytes) { options_.maxPayloadBytes = bytes; }
  bool isOpen() const { return state_ == State::Open; }
  const Key& key() const { return options_.key; }
  /// Whether the peer spoke Weft's handshake, but with another key.
  bool hasFailedProof() const { return hasFailedProof_; }
  pid_t peerProcess() const;

  void onReady(uint32_t events) override;
  void onExit() override;

 private:
  enum class State { Connecting, Handshaking, Open, Closed };

  struct Header {
    uint32_t payloadBytes;
    uint16_t type;
    uint16_t hasFile;
  };

  struct Outgoing {
    Bytes bytes;
    File file;
    Done done;
    size_t sent = 0;
  };

  void connect();
  void redial();
  void beginHandshake();
  void tick();
  void report(Done done, bool reached);
  void enqueue(uint16_t type, Bytes payload, File file = {});
  void transmit();
  bool transmit(std::deque<Outgoing>& queue);
  void receive();
  void consume(Bytes bytes);
  void dispatch(Frame frame);
  void endAfterHangUp(int error);
  void end(LinkEnd::Kind kind, const std::string& reason, bool isRefused = false);

  EventLoop& loop_;
  LinkOptions options_;
  Owner* owner_;
  Handshake handshake_;
  State state_ = State::Connecting;
  Address address_;  ///< Only of a dialler.
  File socket_;

  EventLoop::TimerId ticker_;
  int64_t silentTicks_ = 0;
  Duration redialPause_{};

  std::deque<Outgoing> proofs_;  ///< Frames wait until these have gone and the peer's have come.
  std::deque<Outgoing> frames_;
  std::deque<Done> awaitingPong_;
  bool blocked_ = true;
  bool mute_ = false;
  bool leaving_ = false;

  Bytes incoming_;  ///< Sized for the handshake message, header or payload that comes next.
  size_t received_ = 0;
  std::optional<Header> header_;
  std::deque<File> files_;
  bool hasPeerHello_ = false;
  bool hasFailedProof_ = false;
};

/// One request and its answer, on a link of their own. It lives on the service thread.
class Query final : private Link::Owner {
 public:
  /// Gets the answer, or how the link ended without one. It may destroy the query.
  using Done = std::function<void(const Frame* answer, const LinkEnd* end)>;

  template <class Type>
  Query(EventLoop& loop, const Address& address, const LinkOptions& options, Type type, Bytes request, Done done)
      : done_(std::move(done)), link_(Link::dial(loop, address, options, *this)) {
    link_->send(type, std::move(request));
  }
  ~Query() override { link_->leave(); }  // NOLINT(bugprone-exception-escape): only a failed allocation throws.

 private:
  void onFrame(Link& link, Frame frame) override {
    link.leave();
    std::exchange(done_, {})(&frame, nullptr);
  }
  void onEnd(Link& /*link*/, const LinkEnd& end) override { std::exchange(done_, {})(nullptr, &end); }

  Done done_;
  const std::shared_ptr<Link> link_;
};

}  // namespace weft::detail
