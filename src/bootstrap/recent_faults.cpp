#include "bootstrap/recent_faults.hpp"

#include <map>

#include "base/per_process.hpp"
#include "bootstrap/own_identity.hpp"
#include "platform/identity.hpp"

namespace weft::detail {

namespace {

/// Longer than a failed call holds its stream before the process ends.
constexpr std::chrono::minutes kRecent{2};

struct RecentFaults {
  std::mutex mutex;
  std::map<uint64_t, std::pair<Fault, Clock::time_point>> byProcess;
  std::atomic<bool> hasSpread = false;
  std::function<void(const Fault&)> sender;
};

}  // namespace

void noteRecentFault(uint64_t process, const Fault& fault) {
  RecentFaults& recent = perProcess<RecentFaults>();
  const std::scoped_lock lock(recent.mutex);
  if (fault.rootCause == 0) {
    recent.byProcess.erase(process);
  } else if (fault.rootCause != process) {
    recent.byProcess.insert_or_assign(process, std::pair(fault, Clock::now()));
  }
}

void spreadRecentFault(EventLoop& loop, const Fault& fault) {
  const bool isFault = fault.rootCause != 0;
  if (!isOneRank() || (!perProcess<RecentFaults>().hasSpread.exchange(isFault) && !isFault)) return;
  noteRecentFault(processHash(), fault);
  loop.post([fault] {
    if (recentFaultSender()) recentFaultSender()(fault);
  });
}

std::function<void(const Fault&)>& recentFaultSender() { return perProcess<RecentFaults>().sender; }

Fault attributeFault(const RankNames& names, const Fault& fault, int subject, Duration waited) {
  Fault attributed = names.attribute(fault, subject);
  if (fault.isAttributed || subject < 0 || !isOneRank()) return attributed;
  RecentFaults& recent = perProcess<RecentFaults>();
  const std::scoped_lock lock(recent.mutex);
  const auto found = recent.byProcess.find(names.identityOf(subject).key);
  if (found == recent.byProcess.end() || Clock::now() - found->second.second > kRecent + waited) return attributed;
  const Fault& earlier = found->second.first;
  attributed.message = text("{}. After that, {}", earlier.message, attributed.message);
  attributed.rootCause = earlier.rootCause;
  return attributed;
}

}  // namespace weft::detail
