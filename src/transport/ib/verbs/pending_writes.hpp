#pragma once

#include <algorithm>

#include "base/extents.hpp"
#include "base/recycling.hpp"

namespace weft::detail::ib {

/// The ranges of one address space that a queue's incomplete requests write to.
class PendingWrites {
 public:
  /// `count` is the request's number in its queue.
  void add(Extent range, uint64_t count) {
    writes_.push_back({range, count});
    widen(range);
  }

  /// Forgets the requests up to that number.
  void complete(uint64_t count) {
    while (!writes_.empty() && writes_.front().count <= count) writes_.pop_front();
    if (writes_.empty()) bounds_ = {};
  }

  /// The number of the latest request that overlaps the range, or 0.
  uint64_t latestOverlapping(Extent range) {
    if (range.start >= bounds_.end || bounds_.start >= endOf(range)) return 0;
    uint64_t latest = 0;
    bounds_ = {};
    for (const Write& write : writes_) {
      if (range.start < endOf(write.range) && write.range.start < endOf(range)) latest = write.count;
      widen(write.range);
    }
    return latest;
  }

 private:
  struct Write {
    Extent range;
    uint64_t count;
  };

  struct Bounds {
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
  };

  static uint64_t endOf(Extent range) { return range.start + range.bytes; }
  void widen(Extent range) { bounds_ = {std::min(bounds_.start, range.start), std::max(bounds_.end, endOf(range))}; }

  RecyclingQueue<Write> writes_;
  Bounds bounds_;  ///< Around all of them, and perhaps some that are complete. It spares a stream the search.
};

}  // namespace weft::detail::ib
