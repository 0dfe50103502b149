#pragma once

#include <sys/uio.h>

#include "base/file.hpp"
#include "transport/peer.hpp"
#include "transport/tcp/frames.hpp"

namespace weft::detail {

/// What carries a stream's bytes, both ways and in order. No call waits, and one thread calls at a time.
class Wire {
 public:
  /// `flow` is `Moved` unless there were no bytes, and then says why.
  struct Carried {
    Flow flow;
    size_t bytes = 0;
  };

  virtual ~Wire() = default;

  /// For edge-triggered epoll: it fires when a call that was `Asleep` can go on.
  virtual const File& wakeUpFile() const = 0;
  virtual Carried send(std::span<const iovec> parts) = 0;
  virtual Carried receive(std::span<const iovec> parts) = 0;
  /// Whether `receive` throws, rather than crashes, where it cannot store.
  virtual bool checksMemory() const = 0;
  /// Nothing more will be sent. True once the peer has all that was.
  virtual bool finish() = 0;
  /// Once it is closed: why, unless that was in good order or the other end will notice too.
  virtual std::string failure() { return {}; }

  Carried receiveAt(char* start, size_t bytes) { return receive(std::array{iovec{start, bytes}}); }
};

/// Null for an empty socket.
std::unique_ptr<Wire> wireOver(File socket);

/// Opens a `Stream` or a `Socket` to a peer's service, on the service thread.
class Dial final : private Link::Owner {
 public:
  /// Gets the authenticated socket. If that is empty, `failure` completes a sentence about the peer.
  using Done = std::function<void(File socket, const std::string& failure)>;

  /// Returns at once. `done` is not called after the destructor.
  Dial(const Peer& peer, const Address& address, ServiceFrame kind, uint32_t number, Done done);
  ~Dial() override;
  Dial(const Dial&) = delete;
  Dial& operator=(const Dial&) = delete;

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  Address address_;
  Done done_;
  std::shared_ptr<Link> link_;
};

}  // namespace weft::detail
