#include "bootstrap/group_barrier.hpp"

#include <algorithm>

#include "bootstrap/checks.hpp"

namespace weft::detail {

void groupBarrier(std::vector<int> ranks, int self, int count, const std::function<void(int)>& notify,
                  const std::function<void(int)>& await) {
  for (const int rank : ranks) checkRank(rank, count);
  std::ranges::sort(ranks);
  if (const auto twice = std::ranges::adjacent_find(ranks); twice != ranks.end()) {
    throwInvalid("rank {} is in the barrier's group twice", *twice);
  }
  const size_t place = std::ranges::find(ranks, self) - ranks.begin();
  if (place == ranks.size()) throwInvalid("rank {} called a barrier whose group it is not in", self);

  // Up a binary tree and down again. Each send meets a receive, so it also works where sends block.
  const size_t firstChild = 2 * place + 1;
  const size_t childrenEnd = std::min(ranks.size(), firstChild + 2);
  for (size_t child = firstChild; child < childrenEnd; ++child) await(ranks[child]);
  if (place != 0) {
    notify(ranks[(place - 1) / 2]);
    await(ranks[(place - 1) / 2]);
  }
  for (size_t child = firstChild; child < childrenEnd; ++child) notify(ranks[child]);
}

}  // namespace weft::detail
