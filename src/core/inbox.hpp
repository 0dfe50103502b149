#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <weft/bootstrap.hpp>

#include "base/wire.hpp"

namespace weft::detail {

/// Pairs the i-th message of a peer and tag with the i-th call that expected one, whichever call asks for its message
/// first. It calls the bootstrap only from the thread that asks.
class Inbox {
 public:
  struct Queue;

  /// A call's place in its queue.
  struct Ticket {
    std::shared_ptr<Queue> queue;
    std::shared_ptr<std::optional<Bytes>> message;
  };

  explicit Inbox(std::shared_ptr<Bootstrap> bootstrap) : bootstrap_(std::move(bootstrap)) {}

  Ticket expect(int peer, int tag);
  /// Waits for the ticket's message, and keeps those before it for their own tickets.
  Bytes take(const Ticket& ticket);

 private:
  using Key = std::pair<int, int>;

  std::shared_ptr<Bootstrap> bootstrap_;
  std::mutex mutex_;  ///< Guards the queues; never held while receiving.
  std::map<Key, std::shared_ptr<Queue>> queues_;
};

}  // namespace weft::detail
