#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "cli/common/descriptor.hpp"

namespace weft::cli {

/// A process between this one and the ranks. It and this one are both subreapers, so whichever is killed, the other
/// ends every descendant of the ranks.
class Reaper {
 public:
  struct Event {
    int rank;
    int waitStatus;
    int startError;  ///< If this is not 0, the rank never ran.
  };
  /// Runs in the reaper, and returns a child or throws a `SysError`. The last call moves the reaper to a new session.
  using StartRank = std::function<pid_t(int rank, bool isLast)>;

  Reaper(int ranks, const StartRank& startRank);
  /// Kills the ranks and their descendants, and waits for them.
  ~Reaper();
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;

  /// Readable when `takeEvent` does not wait.
  int events() const { return socket_.get(); }
  /// The end of a rank; nothing if the reaper was killed, which kills all ranks.
  std::optional<Event> takeEvent();
  void signalRanks(int signal);

 private:
  Descriptor socket_;
};

}  // namespace weft::cli
