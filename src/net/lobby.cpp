#include "net/lobby.hpp"

#include <sys/resource.h>

namespace weft::detail {

Lobby& Lobby::ofThisThread() {
  thread_local Lobby lobby;
  return lobby;
}

size_t Lobby::seats() {
  constexpr rlim_t kMostSeats = 16384;  // Each takes memory too.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::clamp<rlim_t>(limit.rlim_cur / 4, 1, kMostSeats);
}

Lobby::Seat Lobby::enter(Link& link) {
  guests_[++lastSeat_] = {&link, Clock::now()};
  return lastSeat_;
}

bool Lobby::makeRoom(size_t limit) {
  while (guests_.size() >= limit) {
    if (Clock::now() - guests_.begin()->second.arrival < kGrace) return false;
    const std::shared_ptr<Link> oldest = guests_.extract(guests_.begin()).mapped().link->shared_from_this();
    oldest->onReady(0);  // Its proof may have come while this thread was busy.
    oldest->turnAway();
  }
  return true;
}

}  // namespace weft::detail
