#include "net/pending_connections.hpp"

#include <sys/resource.h>

namespace weft::detail {

PendingConnections& PendingConnections::ofThisThread() {
  thread_local PendingConnections pending;
  return pending;
}

size_t PendingConnections::capacity() {
  constexpr rlim_t kMostSlots = 16384;  // Each takes memory too.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 4, 1, kMostSlots);
}

PendingConnections::Seat PendingConnections::enter(Link& link) {
  guests_[++lastSlot_] = {&link, Clock::now()};
  return lastSlot_;
}

bool PendingConnections::makeRoom(size_t limit) {
  while (guests_.size() >= limit) {
    if (Clock::now() - guests_.begin()->second.arrival < kGrace) return false;
    const std::shared_ptr<Link> oldest = guests_.extract(guests_.begin()).mapped().link->shared_from_this();
    oldest->onReady(0);  // Its proof may have come while this thread was busy.
    oldest->turnAway();
  }
  return true;
}

}  // namespace weft::detail
