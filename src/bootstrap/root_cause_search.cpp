#include "bootstrap/root_cause_search.hpp"

namespace weft::detail {

using namespace std::chrono_literals;

Fault TimeoutReport::blame(const RankNames& names, int rank, std::string_view remark) const {
  const std::string whom = names.numberOf(rank) == peer ? "" : text(", and holds up rank {}", peer);
  return {ErrorCode::Timeout,
          text("{} is late{}: {}{}{}", names.of(rank), whom, detail, remark.empty() ? "" : ". ", remark), rank};
}

RootCauseSearch::RootCauseSearch(EventLoop& loop, Rank& rank, int self, TimeoutReport timeoutReport,
                                 Duration timeToAnswer)
    : loop_(loop),
      rank_(rank),
      self_(self),
      timeoutReport_(std::move(timeoutReport)),
      timeToAnswer_(timeToAnswer),
      timer_(loop.after(0ms, [this] { review(); })) {}

void RootCauseSearch::ask(int peer) {
  if (peer == self_ || asked_.contains(peer)) return;
  const auto reply = asked_.emplace(peer, Asked{Deadline(1s), std::make_shared<Reply>()}).first->second.reply;
  rank_.passOn(peer, timeoutReport_,
               [reply](bool isConnected) { *reply = isConnected ? Reply::Taken : Reply::NotConnected; });
}

void RootCauseSearch::review() {
  // A rank that has only just begun to wait is the one that was late.
  for (const int peer : rank_.awaitedFor(timeoutReport_.limit / 10)) ask(peer);
  if (asked_.empty() && timeToAnswer_.passed()) return rank_.conclude(timeoutReport_, self_, "");
  for (const auto& [peer, asked] : asked_) {
    if (*asked.reply == Reply::NotConnected) return rank_.conclude(timeoutReport_, peer, "");
    if (*asked.reply == Reply::Pending && asked.deadline.passed()) {
      return rank_.conclude(timeoutReport_, peer, kSilent);
    }
  }
  if (!end_.passed()) timer_ = loop_.after(5ms, [this] { review(); });
}

}  // namespace weft::detail
