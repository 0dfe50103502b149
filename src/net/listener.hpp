#pragma once

#include <unordered_map>

#include "net/heartbeat_link.hpp"

namespace weft::detail {

/// The clients of all of a process's listeners that have yet to prove the key. They may hold only a share of its
/// descriptors, so that a flood of them cannot starve the job. Only on the service thread.
class PendingConnections {
 public:
  using Slot = uint64_t;

  /// A client keeps its slot at least this long, which is ample for a handshake. A slower one is asked to dial again.
  static constexpr std::chrono::milliseconds kGrace{10};

  static PendingConnections& ofThisThread();
  /// A quarter of the descriptors that the process may have.
  static size_t capacity();

  size_t size() const { return entries_.size(); }
  /// `link` must live until it leaves.
  Slot enter(Link& link);
  /// Does nothing for one that has been turned away.
  void leave(Slot slot) { entries_.erase(slot); }
  /// Turns away those who have waited longest, until fewer than `limit` are left. False if the oldest is within
  /// `kGrace`.
  bool makeRoom(size_t limit);

 private:
  struct Entry {
    Link* link;
    Clock::time_point arrival;
  };

  std::map<Slot, Entry> entries_;
  Slot lastSlot_ = 0;
};

/// Accepts links, on the service thread. A link passes to the owner with its first frame, so the owner never sees an
/// unauthenticated client.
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
  struct PendingClient {
    std::shared_ptr<Link> link;
    PendingConnections::Slot slot;
  };

  void admit(File client);
  void afterFailedAccept(int error);
  void forget(Link& link);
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
  std::unordered_map<Link*, PendingClient> clients_;
};

}  // namespace weft::detail
