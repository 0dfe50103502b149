#pragma once

#include "net/link.hpp"

namespace weft::detail {

/// The clients of all of a process's listeners that have yet to prove the key. They may hold only a share of its
/// descriptors, so that strangers cannot starve the job. Only on the service thread.
class PendingConnections {
 public:
  using Seat = uint64_t;

  /// A client keeps its slot at least this long, which is ample for a handshake. A slower one is asked to dial again.
  static constexpr std::chrono::milliseconds kGrace{10};

  static PendingConnections& ofThisThread();
  /// A quarter of the descriptors that the process may have.
  static size_t capacity();

  size_t size() const { return guests_.size(); }
  /// `link` must live until it leaves.
  Seat enter(Link& link);
  /// Does nothing for one that has been turned away.
  void leave(Seat slot) { guests_.erase(slot); }
  /// Turns away those who have waited longest, until fewer than `limit` are left. False if their grace forbids it.
  bool makeRoom(size_t limit);

 private:
  struct Guest {
    Link* link;
    Clock::time_point arrival;
  };

  std::map<Seat, Guest> guests_;
  Seat lastSlot_ = 0;
};

}  // namespace weft::detail
