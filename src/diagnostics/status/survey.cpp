#include "diagnostics/status/survey.hpp"

namespace weft::detail {

Survey::Survey(EventLoop& loop, const Membership& membership, Link& client)
    : loop_(loop), own_(membership.ownAddress()), addresses_(membership.addresses()), client_(client) {
  askMore();
}

void Survey::askMore() {
  using Presence = RankStatus::Presence;
  constexpr size_t kMostAtOnce = 512;
  for (; asked_ < std::ssize(addresses_) && queries_.size() < kMostAtOnce; ++asked_) {
    const auto done = [this, rank = asked_](const Frame* answer, const LinkEnd* end) {
      const bool isGone = end != nullptr && (end->isRefused || end->kind == LinkEnd::Kind::Left);
      Writer news;
      news.put(rank).put(answer != nullptr ? Presence::Answered : isGone ? Presence::Gone : Presence::Silent);
      client_.send(StatusFrame::Rank, news.putRaw(answer != nullptr ? answer->payload : Bytes()).take());
      queries_.erase(rank);
      askMore();
    };
    const MemberAddress& member = addresses_[asked_];
    queries_.try_emplace(asked_, loop_, member.addressFrom(own_),
                         LinkOptions{member.service.key, kStatusPatience, kMaxReportBytes / 2}, ServiceFrame::ToHandler,
                         member.requestFor(kStatusTopic), done);
  }
}

}  // namespace weft::detail
