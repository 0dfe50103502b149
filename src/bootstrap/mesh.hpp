#pragma once

#include "bootstrap/join.hpp"
#include "net/listener.hpp"

namespace weft::detail {

/// Tagged messages between the ranks of a job, over links that open when first needed. A rank that learns of a fault
/// passes it on along every link, so all survivors name the same cause.
class Mesh final : private Link::Owner {
 public:
  /// Users' tags are `int`s; the rest are Weft's.
  using Tag = int64_t;

  Mesh(int rank, int size);
  ~Mesh() override;
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  void meet(const Meeting& meeting, const Deadline& deadline);

  int rank() const { return rank_; }
  int size() const { return size_; }
  int ranksOnThisHost() const;
  /// `WEFT_TIMEOUT` from now.
  Deadline deadline() const { return Deadline(timeout_); }

  /// Throws the first fault, if there is one.
  void check() const;
  /// Makes `fault` the first one, unless there is one already, and throws the first.
  [[noreturn]] void fail(const Fault& fault);
  /// Ends this rank's waits with a fault that reaches its peers in another way. It does not wait.
  void interrupt(const Fault& fault);

  /// Returns once the kernel has the message, which is at most 2 GiB.
  void send(ByteView message, int peer, Tag tag, const Deadline& deadline);
  /// Returns the message's size. One that does not fit in `room` stays queued.
  size_t receive(std::span<char> room, int peer, Tag tag, const Deadline& deadline);

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;
  Link& linkTo(int peer);
  void spread(const Fault& fault);
  void deliver(int peer, Bytes tagged);
  [[noreturn]] void giveUpOn(int peer, const std::string& doing, const Deadline& deadline);

  const int rank_;
  const int size_;
  const Duration timeout_;
  LinkOptions options_{};
  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();

  // Only on the service thread.
  struct PeerLink {
    std::shared_ptr<Link> link;
    int peer;
  };
  std::vector<Contact> contacts_;  ///< Constant after `meet`.
  std::vector<std::shared_ptr<Listener>> listeners_;
  std::unordered_map<Link*, PeerLink> links_;
  /// Two ranks may dial each other at once. Each sticks to the link it knew first, which keeps its messages in order.
  std::unordered_map<int, std::shared_ptr<Link>> sendingLinks_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::pair<int, Tag>, std::deque<Bytes>> mailbox_;
  std::map<int, std::string> gone_;
  std::optional<Fault> fault_;
};

}  // namespace weft::detail
