#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weft::detail {

struct Extent {
  uint64_t start;
  uint64_t bytes;
};

/// Whether no two of `items` overlap, so that they may be written in any order.
template <class Items, class ExtentOf>
bool areDisjoint(const Items& items, ExtentOf extentOf) {
  std::vector<Extent> extents;
  extents.reserve(items.size());
  for (const auto& item : items) extents.push_back(extentOf(item));
  if (!std::ranges::is_sorted(extents, {}, &Extent::start)) std::ranges::sort(extents, {}, &Extent::start);
  const auto overlap = [](Extent first, Extent second) { return second.start - first.start < first.bytes; };
  return std::ranges::adjacent_find(extents, overlap) == extents.end();
}

}  // namespace weft::detail
