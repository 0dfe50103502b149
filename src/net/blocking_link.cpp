#include "net/blocking_link.hpp"

namespace weft::detail {

BlockingLink::BlockingLink(const Address& address, const LinkOptions& options, Hooks hooks) : hooks_(std::move(hooks)) {
  loop_->call([&] { link_ = Link::dial(*loop_, address, options, *this); });
}

BlockingLink::~BlockingLink() {
  loop_->tearDown([this] { std::exchange(link_, nullptr)->leave(); });
}

std::optional<Frame> BlockingLink::receive(const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  deadline.wait(lock, changed_, [this] { return !frames_.empty() || end_; });
  if (frames_.empty()) return std::nullopt;
  Frame frame = std::move(frames_.front());
  frames_.pop_front();
  return frame;
}

std::optional<LinkEnd> BlockingLink::end() const {
  const std::scoped_lock lock(mutex_);
  return end_;
}

pid_t BlockingLink::peerProcess() const {
  pid_t process = 0;
  loop_->call([&] { process = link_->peerProcess(); });
  return process;
}

void BlockingLink::onFrame(Link& /*link*/, Frame frame) {
  if (hooks_.intercept && hooks_.intercept(frame)) return;
  const std::scoped_lock lock(mutex_);
  frames_.push_back(std::move(frame));
  changed_.notify_all();
}

void BlockingLink::onEnd(Link& /*link*/, const LinkEnd& end) {
  if (hooks_.ended) hooks_.ended(end);
  const std::scoped_lock lock(mutex_);
  end_ = end;
  changed_.notify_all();
}

}  // namespace weft::detail
