#include "transport/ib/verbs/affinity.hpp"

#include <algorithm>
#include <fstream>
#include <numeric>

namespace weft::detail::ib {

namespace {

namespace fs = std::filesystem;

int numaNodeOf(const fs::path& device) {
  int node = -1;
  std::ifstream(device / "numa_node") >> node;
  return node;
}

/// A device's real path lists the bridges above it, so two are as near as their paths are alike.
std::pair<ptrdiff_t, bool> nearness(const fs::path& nic, const fs::path& gpu) {
  std::error_code missing;
  const fs::path first = fs::canonical(nic, missing);
  const fs::path second = fs::canonical(gpu, missing);
  const auto parting = std::mismatch(first.begin(), first.end(), second.begin(), second.end());
  return {std::distance(first.begin(), parting.first), numaNodeOf(nic) == numaNodeOf(gpu)};
}

}  // namespace

std::vector<size_t> orderByNearness(const std::vector<fs::path>& nics, const fs::path& gpu, size_t turn) {
  std::vector<std::pair<ptrdiff_t, bool>> scores;
  scores.reserve(nics.size());
  for (const fs::path& nic : nics) scores.push_back(nearness(nic, gpu));
  const auto scoreOf = [&](size_t index) { return scores[index]; };

  std::vector<size_t> order(nics.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t index) { return std::pair(scores[index], ~index); });
  if (order.empty()) return order;
  const auto nearest = std::ranges::equal_range(order, scoreOf(order.front()), std::greater(), scoreOf);
  std::ranges::rotate(nearest, nearest.begin() + static_cast<ptrdiff_t>(turn % nearest.size()));
  return order;
}

}  // namespace weft::detail::ib
