#pragma once

#include "diagnostics/status/survey.hpp"

namespace weft::detail {

/// The same on all ranks.
TeamHeading headingOf(const Membership& membership, bool onGpu);

/// Where `weft status` finds the teams of this process. It lives on the service thread, and listens while there are
/// any.
class StatusPort final : private Link::Owner {
 public:
  void add(EventLoop& loop, const Membership& membership, bool onGpu);
  void remove(const Membership& membership);

 private:
  struct Client {
    std::shared_ptr<Link> link;
    std::unique_ptr<Survey> survey;
  };

  void onFrame(Link& link, Frame frame) override;
  void onEnd(Link& link, const LinkEnd& /*end*/) override { clients_.erase(&link); }

  EventLoop* loop_ = nullptr;
  std::shared_ptr<Listener> listener_;
  std::map<const Membership*, TeamHeading> teams_;
  std::map<Link*, Client> clients_;
};

}  // namespace weft::detail
