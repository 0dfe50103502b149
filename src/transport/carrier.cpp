#include "transport/carrier.hpp"

#include "base/extents.hpp"
#include "base/log.hpp"

namespace weft::detail {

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

/// What destructors would have done, for a program that exits without them. It runs before those of the static objects
/// that were there first, which may be the sources.
void FinishAtExit::atExit(const std::set<FinishAtExit*>& all) {
  const Clock::time_point start = Clock::now();
  const Deadline forDevices(kTimeToExit);  // A kernel may go on making requests.
  for (const FinishAtExit* each : all) {
    Carrier& carrier = each->carrier_;
    FaultDomain& domain = each->domain_;
    const auto isOver = [&, last = carrier.latest()] { return carrier.reached(last) || domain.hasFault(); };
    const auto isIdle = [&] { return !carrier.isBusyForDevices() || domain.hasFault(); };
    try {
      if (Deadline(domain.timeout() - (Clock::now() - start)).poll(isOver) && forDevices.poll(isIdle)) continue;
    } catch (const std::exception& error) {
      log(LogLevel::Debug, error.what());
    }
    domain.raise({ErrorCode::Aborted, text("{} exited before its operations were complete", domain.options().ownName)});
    carrier.stop();
  }
}

}  // namespace weft::detail
