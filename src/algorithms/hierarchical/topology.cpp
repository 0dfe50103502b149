#include "algorithms/hierarchical/topology.hpp"

#include <algorithm>
#include <bit>
#include <map>

namespace weft::detail {

Topology::Topology(std::span<const int> labels) {
  std::map<int, int> islandsByLabel;
  for (const int label : labels) {
    const auto [entry, isNew] = islandsByLabel.try_emplace(label, islands());
    if (isNew) members_.emplace_back();
    std::vector<int>& members = members_[entry->second];
    members.push_back(ranks());
    islands_.push_back(entry->second);
    places_.push_back({static_cast<int>(members.size()) - 1, 0});
  }
  for (const std::vector<int>& members : members_) {
    ranksBefore_.push_back(ranksBefore_.back() + static_cast<int>(members.size()));
  }
  rails_ = static_cast<int>(std::ranges::min_element(members_, {}, &std::vector<int>::size)->size());
  groups_ = static_cast<int>(std::bit_floor(members_.size()));
  packRows();
}

void Topology::packRows() {
  for (int rail = 0; rail < rails_; ++rail) {
    for (int position = 0; position < groups_; ++position) {
      firstRows_.push_back(static_cast<int>(ranksByRow_.size()));
      const int group = positionOf(position);  // Reversing is its own inverse.
      for (int island = headOf(group); island <= headOf(group) + (hasGuest(group) ? 1 : 0); ++island) {
        for (size_t index = rail; index < members_[island].size(); index += rails_) {
          places_[members_[island][index]].row = static_cast<int>(ranksByRow_.size());
          ranksByRow_.push_back(members_[island][index]);
        }
      }
    }
  }
  firstRows_.push_back(ranks());
}

int Topology::positionOf(int group) const {
  int position = 0;
  for (int bit = 1; bit < groups_; bit *= 2) position = 2 * position + ((group & bit) != 0 ? 1 : 0);
  return position;
}

bool Topology::arePartners(int one, int other) const {
  if (indexOf(one) != indexOf(other) || indexOf(one) >= rails_) return false;
  const int first = groupOf(islandOf(one));
  const int second = groupOf(islandOf(other));
  const bool areHeads = headOf(first) == islandOf(one) && headOf(second) == islandOf(other);
  return first == second || (areHeads && std::has_single_bit(static_cast<unsigned>(first ^ second)));
}

}  // namespace weft::detail
