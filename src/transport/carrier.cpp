#include "transport/carrier.hpp"

#include "base/extents.hpp"
#include "base/log.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

namespace {

struct Carriers {
  std::mutex mutex;
  std::map<Carrier*, FaultDomain*> alive;
};

/// What destructors would have done, for a program that exits without them. It runs before those of the static objects
/// that were there first, which may be the sources.
void finishAtExit() {
  auto& carriers = perProcess<Carriers>();
  const std::scoped_lock lock(carriers.mutex);
  const Clock::time_point start = Clock::now();
  const Deadline forDevices(kTimeToExit);  // A kernel may go on making requests.
  for (const auto& each : carriers.alive) {
    Carrier& carrier = *each.first;
    FaultDomain& domain = *each.second;
    const auto isOver = [&, last = carrier.latest()] { return carrier.reached(last) || domain.hasFault(); };
    const auto isIdle = [&] { return !carrier.isBusyForDevices() || domain.hasFault(); };
    try {
      if (Deadline(domain.options().timeout - (Clock::now() - start)).poll(isOver) && forDevices.poll(isIdle)) continue;
    } catch (const std::exception& error) {
      log(LogLevel::Debug, error.what());
    }
    domain.raise({ErrorCode::Aborted, text("{} exited before its operations were complete", domain.options().ownName)});
    carrier.stop();
  }
}

}  // namespace

uint64_t Operation::bytes() const {
  uint64_t total = 0;
  for (const Segment& segment : segments) total += segment.size;
  return total;
}

size_t Operation::waysToSpread(uint64_t bytesWorthAWay, size_t ways) const {
  const size_t wanted = std::clamp<uint64_t>(bytes() / bytesWorthAWay, 1, ways);
  const auto target = [](const Segment& segment) { return Extent{segment.dstOffset, segment.size}; };
  return wanted > 1 && areDisjoint(segments, target) ? wanted : 1;
}

FinishAtExit::FinishAtExit(Carrier& carrier, FaultDomain& domain) : carrier_(carrier) {
  [[maybe_unused]] static const int kRegistered = std::atexit(finishAtExit);
  auto& carriers = perProcess<Carriers>();
  const std::scoped_lock lock(carriers.mutex);
  carriers.alive[&carrier] = &domain;
}

FinishAtExit::~FinishAtExit() {
  auto& carriers = perProcess<Carriers>();
  const std::scoped_lock lock(carriers.mutex);
  carriers.alive.erase(&carrier_);
}

}  // namespace weft::detail
