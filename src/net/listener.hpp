#pragma once

#include <unordered_map>

#include "net/pending_connections.hpp"

namespace weft::detail {

/// Accepts links, on the service thread. One passes to the owner with its first frame; strangers never get that far,
/// and hold up nobody.
class Listener final : public EventLoop::Watcher, private Link::Owner {
 public:
  /// Lives until `close`.
  static std::shared_ptr<Listener> open(EventLoop& loop, const Address& address, const LinkOptions& options,
                                        Link::Owner& owner);

  Listener(EventLoop& loop, const Address& address, const LinkOptions& options, Link::Owner& owner);

  /// With the port that the kernel chose.
  const Address& address() const { return address_; }
  void close();
  /// `report` hears of each client that has another key. It must not call `close`.
  void reportFailedProofs(std::function<void()> report) { reportFailedProof_ = std::move(report); }

  void onReady(uint32_t events) override;
  void onExit() override { close(); }

 private:
  struct Newcomer {
    std::shared_ptr<Link> link;
    PendingConnections::Seat slot;
  };

  void admit(File client);
  void afterFailedAccept(int error);
  void dismiss(Link& link);
  void pause(Duration time);
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

  EventLoop& loop_;
  LinkOptions options_;
  Link::Owner& owner_;
  std::function<void()> reportFailedProof_;
  File socket_;
  Address address_;
  EventLoop::TimerId resume_;
  PendingConnections& pending_ = PendingConnections::ofThisThread();
  std::unordered_map<Link*, Newcomer> newcomers_;
};

}  // namespace weft::detail
