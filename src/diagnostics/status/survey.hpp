#pragma once

#include "diagnostics/status/messages.hpp"
#include "membership/membership.hpp"
#include "net/link.hpp"

namespace weft::detail {

/// Asks every rank of a team for its report, and passes each on to the client. It lives on the service thread.
class Survey {
 public:
  /// `client` outlives it.
  Survey(EventLoop& loop, const Membership& membership, Link& client);

 private:
  void askMore();

  EventLoop& loop_;
  const MemberAddress own_;
  const std::vector<MemberAddress> addresses_;
  Link& client_;
  int32_t asked_ = 0;
  std::map<int, Query> queries_;
};

}  // namespace weft::detail
