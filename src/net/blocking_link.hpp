#pragma once

#include <condition_variable>

#include "net/heartbeat_link.hpp"

namespace weft::detail {

/// A dialled link for a caller's thread, which sends requests and waits for the answers.
class BlockingLink final : private Link::Owner {
 public:
  /// Both run on the service thread.
  struct Hooks {
    /// Returns true to keep a frame from `receive`.
    std::function<bool(const Frame&)> intercept;
    std::function<void(const LinkEnd&)> ended;
  };

  /// Returns at once.
  BlockingLink(const Address& address, const LinkOptions& options, Hooks hooks = {});
  ~BlockingLink() override;

  template <class Type>
  void send(Type type, Bytes payload = {}) {
    loop_->post([link = link_, type, payload = std::move(payload)]() mutable { link->send(type, std::move(payload)); });
  }
  /// Nothing if the link has ended or time has run out.
  std::optional<Frame> receive(const Deadline& deadline);
  /// How the link ended, if it has.
  std::optional<LinkEnd> end() const;
  /// See `detail::peerProcess`.
  pid_t peerProcess() const;

 private:
  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& end) override;

  std::shared_ptr<EventLoop> loop_ = EventLoop::shared();
  Hooks hooks_;
  std::shared_ptr<Link> link_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Frame> frames_;
  std::optional<LinkEnd> end_;
};

}  // namespace weft::detail
