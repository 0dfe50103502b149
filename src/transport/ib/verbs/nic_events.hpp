#pragma once

#include <map>
#include <mutex>

#include "base/deadline.hpp"
#include "transport/ib/verbs/verbs.hpp"

namespace weft::detail::ib {

/// A NIC's asynchronous events. Any thread may call it, and no call waits for one.
class NicEvents {
 public:
  NicEvents(ibv_context& context, std::string nicName);

  /// Logs those that have come.
  void read();
  /// What they say against a port, to complete a sentence; empty if nothing.
  std::string troubleOf(int port);

 private:
  struct Link {
    bool isDown;
    Clock::time_point changedAt;
  };

  void note(const ibv_async_event& event);

  ibv_context& context_;
  const std::string nicName_;
  std::mutex mutex_;
  std::map<int, Link> links_;  ///< By port, for those that have been down.
  bool hasFailed_ = false;
};

}  // namespace weft::detail::ib
