#include "base/rank_names.hpp"

#include <map>
#include <set>

#include "base/deadline.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

RankNames::RankNames(std::string team, std::vector<ProcessIdentity> ranks) : team_(std::move(team)) {
  std::set<int> numbers;
  for (const ProcessIdentity& each : ranks) numbers.insert(each.jobRank);
  if (numbers.size() < ranks.size() || numbers.empty() || *numbers.begin() < 0) {
    for (int rank = 0; rank < std::ssize(ranks); ++rank) ranks[rank].jobRank = rank;
  }
  ranks_ = std::make_shared<const std::vector<ProcessIdentity>>(std::move(ranks));
}

ProcessIdentity RankNames::identityOf(int rank) const {
  return knows(rank) ? (*ranks_)[rank] : ProcessIdentity{.jobRank = rank};
}

std::string RankNames::describe(int rank) const {
  if (!knows(rank)) return of(rank);
  return text("{} (process {} on {})", of(rank), (*ranks_)[rank].process, (*ranks_)[rank].host);
}

Fault RankNames::attribute(Fault fault, int subject) const {
  if (std::exchange(fault.isAttributed, true)) return fault;
  std::string details = team_.empty() ? "" : "in team " + team_;
  if (knows(subject)) {
    const ProcessIdentity& identity = (*ranks_)[subject];
    details +=
        text("{}{} is process {} on {}", details.empty() ? "" : "; ", of(subject), identity.process, identity.host);
    if (fault.code == ErrorCode::RemoteError || fault.code == ErrorCode::Timeout) fault.rootCause = identity.key;
  }
  if (!details.empty()) fault.message += text(" ({})", details);
  return fault;
}

void logFault(std::string_view finder, const Fault& fault) {
  struct Logged {
    std::mutex mutex;
    std::map<uint64_t, Clock::time_point> quietUntil;
  };

  Logged& logged = perProcess<Logged>();
  const Clock::time_point now = Clock::now();
  std::unique_lock lock(logged.mutex);
  std::erase_if(logged.quietUntil, [&](const auto& each) { return each.second < now; });
  const bool isNew =
      fault.rootCause == 0 || logged.quietUntil.emplace(fault.rootCause, now + std::chrono::seconds(10)).second;
  lock.unlock();
  log(isNew ? LogLevel::Error : LogLevel::Info, text("{}: {}", finder, fault.message));
}

}  // namespace weft::detail
