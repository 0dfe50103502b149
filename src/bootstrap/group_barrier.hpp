#pragma once

#include <functional>
#include <vector>

namespace weft::detail {

/// A barrier among `ranks` out of `count`, in O(log N) rounds of messages that carry nothing.
void groupBarrier(std::vector<int> ranks, int self, int count, const std::function<void(int)>& notify,
                  const std::function<void(int)>& await);

}  // namespace weft::detail
