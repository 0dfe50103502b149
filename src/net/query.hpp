#pragma once

#include "net/link.hpp"

namespace weft::detail {

/// One request and its answer, on a link of their own. It lives on the service thread.
class Query final : private Link::Owner {
 public:
  /// Gets the answer, or how the link ended without one. It may destroy the query.
  using Done = std::function<void(const Frame* answer, const LinkEnd* end)>;

  template <class Type>
  Query(EventLoop& loop, const Address& address, const LinkOptions& options, Type type, Bytes request, Done done)
      : done_(std::move(done)), link_(Link::dial(loop, address, options, *this)) {
    link_->send(type, std::move(request));
  }
  ~Query() override { link_->leave(); }
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;

 private:
  void onFrame(Link& link, Frame frame) override {
    link.leave();
    std::exchange(done_, {})(&frame, nullptr);
  }
  void onEnd(Link& /*link*/, const LinkEnd& end) override { std::exchange(done_, {})(nullptr, &end); }

  Done done_;
  const std::shared_ptr<Link> link_;
};

}  // namespace weft::detail
