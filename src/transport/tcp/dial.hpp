#pragma once

#include "transport/peer.hpp"

namespace weft::detail {

/// Opens a `Stream` or a `Socket` to a peer's service, on the service thread.
class Dial final : private Link::Owner {
 public:
  /// Gets a socket whose next bytes are its user's, or else what completes a sentence about the peer.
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
