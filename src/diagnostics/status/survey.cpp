#include "diagnostics/status/survey.hpp"

namespace weft::detail {

Survey::Survey(EventLoop& loop, const Council& council, Link& client)
    : loop_(loop), own_(council.ownSeat()), seats_(council.seats()), client_(client) {
  askMore();
}

void Survey::askMore() {
  using Presence = RankStatus::Presence;
  constexpr size_t kMostAtOnce = 512;
  for (; asked_ < std::ssize(seats_) && queries_.size() < kMostAtOnce; ++asked_) {
    const auto done = [this, rank = asked_](const Frame* answer, const LinkEnd* end) {
      const bool isGone = end != nullptr && (end->isRefused || end->kind == LinkEnd::Kind::Left);
      Writer news;
      news.put(rank).put(answer != nullptr ? Presence::Answered : isGone ? Presence::Gone : Presence::Silent);
      client_.send(StatusFrame::Rank, news.putRaw(answer != nullptr ? answer->payload : Bytes()).take());
      queries_.erase(rank);
      askMore();
    };
    const Seat& seat = seats_[asked_];
    queries_.try_emplace(asked_, loop_, seat.addressFrom(own_),
                         LinkOptions{seat.service.key, kStatusPatience, kMaxReportBytes / 2}, ServiceFrame::Visit,
                         seat.visit(kStatusTopic), done);
  }
}

}  // namespace weft::detail
