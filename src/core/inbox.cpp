#include "core/inbox.hpp"

namespace weft::detail {

struct Inbox::Line {
  Key key;
  std::mutex receiving;
  /// Weak, so that the message of a future that was dropped unread is dropped too.
  std::deque<std::weak_ptr<std::optional<Bytes>>> waiting;
};

Inbox::Ticket Inbox::expect(int peer, int tag) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Line>& line = lines_[{peer, tag}];
  if (!line) {
    line = std::make_shared<Line>();
    line->key = {peer, tag};
  }
  Ticket ticket{line, std::make_shared<std::optional<Bytes>>()};
  line->waiting.push_back(ticket.message);
  return ticket;
}

Bytes Inbox::take(const Ticket& ticket) {
  Line& line = *ticket.line;
  std::optional<Bytes>& wanted = *ticket.message;
  const std::scoped_lock receiving(line.receiving);
  while (!wanted) {
    Bytes message;
    bootstrap_->recv(message, line.key.first, line.key.second);

    const std::scoped_lock lock(mutex_);
    if (const auto slot = line.waiting.front().lock()) *slot = std::move(message);
    line.waiting.pop_front();
    if (line.waiting.empty()) lines_.erase(line.key);
  }
  return std::move(*wanted);
}

}  // namespace weft::detail
