#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace weft::detail {

/// How a team's ranks lie in islands, whose members map each other's memory.
///
/// Between islands, the j-th members of all work together on rail j. The islands form a power of two of groups. Where
/// there are more, a group's first island, its head, stands in for a second, its guest.
class Topology {
 public:
  /// Ranks with the same label share an island. Islands are numbered in the order of their lowest ranks.
  explicit Topology(std::span<const int> labels) {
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

  int ranks() const { return static_cast<int>(places_.size()); }
  int islands() const { return static_cast<int>(members_.size()); }
  /// In rank order.
  const std::vector<int>& members(int island) const { return members_[island]; }
  /// Of the islands from `first` to before `end`.
  int ranksOn(int first, int end) const { return ranksBefore_[end] - ranksBefore_[first]; }
  int islandOf(int rank) const { return islands_[rank]; }
  const std::vector<int>& islandOfRanks() const { return islands_; }
  int indexOf(int rank) const { return places_[rank].index; }

  /// As many as the smallest island has members.
  int rails() const { return rails_; }
  int groups() const { return groups_; }
  int groupOf(int island) const { return island < 2 * guests() ? island / 2 : island - guests(); }
  int headOf(int group) const { return group < guests() ? 2 * group : group + guests(); }
  bool hasGuest(int group) const { return group < guests(); }

  /// Whether the collectives that use rails send data between these two, who are on different islands.
  bool arePartners(int one, int other) const {
    if (indexOf(one) != indexOf(other) || indexOf(one) >= rails_) return false;
    const int first = groupOf(islandOf(one));
    const int second = groupOf(islandOf(other));
    const bool areHeads = headOf(first) == islandOf(one) && headOf(second) == islandOf(other);
    return first == second || (areHeads && std::has_single_bit(static_cast<unsigned>(first ^ second)));
  }

  // Where each rank has a row of data, the rows are packed so that every step moves one range: by rail, then by the
  // group's position, then by island. Member i's goes on rail i modulo their number.

  /// Halving splits by a group's lowest bit first, so this is its number with the bits reversed.
  int positionOf(int group) const {
    int position = 0;
    for (int bit = 1; bit < groups_; bit *= 2) position = 2 * position + ((group & bit) != 0 ? 1 : 0);
    return position;
  }

  int rowOf(int rank) const { return places_[rank].row; }
  /// `position` may be the number of groups, for the rail's end.
  int firstRow(int rail, int position) const { return firstRows_[rail * groups_ + position]; }
  const std::vector<uint32_t>& ranksByRow() const { return ranksByRow_; }

 private:
  struct Place {
    int index;
    int row;
  };

  int guests() const { return islands() - groups_; }

  void packRows() {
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

  std::vector<int> islands_;
  std::vector<Place> places_;
  std::vector<std::vector<int>> members_;
  std::vector<int> ranksBefore_{0};  ///< For each island, and for their end.
  int rails_ = 0;
  int groups_ = 0;
  std::vector<int> firstRows_;
  std::vector<uint32_t> ranksByRow_;
};

}  // namespace weft::detail
