#include "collective/schedule/waves.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace weft::detail {

namespace {

std::pair<bool, int> pipeOf(const Transfer& transfer) { return {!transfer.sends, transfer.peer}; }

std::vector<size_t> sortAndCut(std::span<Transfer> transfers, int rank, int ranks) {
  std::map<std::pair<bool, int>, size_t> counts;
  std::map<std::pair<size_t, int>, std::vector<Transfer>> byPlace;  // A send and a receive at most.
  for (const Transfer& each : transfers) {
    const int distance = ((each.sends ? each.peer - rank : rank - each.peer) + ranks) % ranks;
    byPlace[{counts[pipeOf(each)]++, distance}].push_back(each);
  }

  std::vector<size_t> ends;
  std::set<std::pair<bool, int>> pipes;
  size_t begin = 0;
  size_t end = 0;
  for (const auto& [place, together] : byPlace) {
    if (pipes.size() + together.size() > Transfers::kMaxQueues ||
        end - begin + together.size() > Transfers::kMaxMessages) {
      ends.push_back(begin = end);
      pipes.clear();
    }
    for (const Transfer& each : together) pipes.insert(pipeOf(transfers[end++] = each));
  }
  ends.push_back(end);
  return ends;
}

}  // namespace

std::vector<size_t> cutIntoWaves(std::span<Transfer> transfers, int rank, int ranks) {
  static_assert(Transfers::kMaxQueues <= Transfers::kMaxMessages);
  const bool fitsOne = transfers.size() <= Transfers::kMaxQueues;
  std::vector<size_t> ends = fitsOne ? std::vector{transfers.size()} : sortAndCut(transfers, rank, ranks);
  size_t begin = 0;
  for (const size_t end : ends) {
    const std::span wave = transfers.subspan(begin, end - begin);
    if (!std::ranges::is_sorted(wave, {}, pipeOf)) std::ranges::stable_sort(wave, {}, pipeOf);
    begin = end;
  }
  return ends;
}

}  // namespace weft::detail
