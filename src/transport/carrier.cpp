#include "transport/carrier.hpp"

#include "base/extents.hpp"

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

}  // namespace weft::detail
