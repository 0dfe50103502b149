#pragma once

#include <algorithm>
#include <map>

#include "base/extents.hpp"
#include "base/recycling.hpp"

namespace weft::detail::ib {

/// The ranges of one address space that a queue's incomplete requests write to. Steady use allocates nothing.
class PendingWrites {
 public:
  /// The range overlaps none of the others. `count` is the request's number in its queue.
  void add(Extent range, uint64_t count) {
    inOrder_.push_back(byEnd_.emplace_hint(byEnd_.end(), range.start + range.bytes, Write{range.start, count}));
  }

  /// Forgets the requests up to that number.
  void complete(uint64_t count) {
    for (; !inOrder_.empty() && inOrder_.front()->second.count <= count; inOrder_.pop_front()) {
      byEnd_.erase(inOrder_.front());
    }
  }

  /// The number of the latest request that overlaps the range, or 0.
  uint64_t latestOverlapping(Extent range) const {
    uint64_t latest = 0;
    const uint64_t end = range.start + range.bytes;
    for (auto at = byEnd_.upper_bound(range.start); at != byEnd_.end() && at->second.start < end; ++at) {
      latest = std::max(latest, at->second.count);
    }
    return latest;
  }

 private:
  struct Write {
    uint64_t start;
    uint64_t count;
  };
  using Writes = std::pmr::multimap<uint64_t, Write>;

  std::pmr::unsynchronized_pool_resource nodes_;
  Writes byEnd_{&nodes_};
  RecyclingQueue<Writes::iterator> inOrder_;
};

}  // namespace weft::detail::ib
