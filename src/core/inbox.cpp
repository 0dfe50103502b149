#include "core/inbox.hpp"

namespace weft::detail {

struct Inbox::Queue {
  Key key;
  std::mutex receiving;
  /// Weak, so that the message of a future that was dropped unread is dropped too.
  std::deque<std::weak_ptr<std::optional<Bytes>>> waiting;
};

Inbox::Ticket Inbox::expect(int peer, int tag) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Queue>& queue = queues_[{peer, tag}];
  if (!queue) {
    queue = std::make_shared<Queue>();
    queue->key = {peer, tag};
  }
  Ticket ticket{queue, std::make_shared<std::optional<Bytes>>()};
  queue->waiting.push_back(ticket.message);
  return ticket;
}

Bytes Inbox::take(const Ticket& ticket) {
  Queue& queue = *ticket.queue;
  std::optional<Bytes>& wanted = *ticket.message;
  const std::scoped_lock receiving(queue.receiving);
  while (!wanted) {
    Bytes message;
    bootstrap_->recv(message, queue.key.first, queue.key.second);

    const std::scoped_lock lock(mutex_);
    if (const auto slot = queue.waiting.front().lock()) *slot = std::move(message);
    queue.waiting.pop_front();
    if (queue.waiting.empty()) queues_.erase(queue.key);
  }
  return std::move(*wanted);
}

}  // namespace weft::detail
