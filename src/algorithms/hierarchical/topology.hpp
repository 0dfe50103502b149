#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "algorithms/hierarchical/reduction_tree.hpp"

namespace weft::detail {

/// How a team's ranks lie in islands, whose members map each other's memory.
///
/// Between islands, the j-th members of all work together on rail j.
class Topology {
 public:
  /// A step between islands, among the `radix` that are `stride` apart. The strides rise from 1.
  ///
  /// There is a level of two for each factor 2 in the number of islands, and then one for the odd rest. Each level is a
  /// part of the `ReductionTree`, and together they move the least data.
  struct Level {
    int radix;
    int stride;

    int digitOf(int island) const { return island / stride % radix; }
    int withDigit(int island, int digit) const { return island + (digit - digitOf(island)) * stride; }
  };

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
      mostMembers_ = std::max(mostMembers_, static_cast<int>(members.size()));
    }
    rails_ = static_cast<int>(std::ranges::min_element(members_, {}, &std::vector<int>::size)->size());
    for (int stride = 1; stride < islands(); stride *= levels_.back().radix) {
      levels_.push_back({islands() / stride % 2 == 0 ? 2 : islands() / stride, stride});
    }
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
  int mostMembers() const { return mostMembers_; }
  const std::vector<Level>& levels() const { return levels_; }
  ReductionTree tree() const { return ReductionTree(islands()); }

  /// How many links like that to `other`, who is on another island, a rank may use at once. The few of recursive
  /// doubling count as one.
  int linksLike(int one, int other) const {
    if (indexOf(one) != indexOf(other) || indexOf(one) >= rails_) return ranks();
    const int from = islandOf(one);
    const int to = islandOf(other);
    const int first = tree().groupOf(from);
    const int second = tree().groupOf(to);
    const bool areHeads = tree().headOf(first) == from && tree().headOf(second) == to;
    if (first == second || (areHeads && std::has_single_bit(static_cast<unsigned>(first ^ second)))) return 1;
    for (const Level& level : levels_) {
      if (level.withDigit(from, level.digitOf(to)) == to) return level.radix - 1;
    }
    return ranks();
  }

  // Where each rank has a row of data, the rows are packed so that every step moves one range: by rail, and then by the
  // island's position. Member i's goes on rail i modulo their number.

  /// The first level cuts a buffer first, so this is the island's number with its digits reversed.
  int positionOf(int island) const {
    int position = 0;
    for (const Level& level : levels_) position = position * level.radix + level.digitOf(island);
    return position;
  }

  int rowOf(int rank) const { return places_[rank].row; }
  /// `position` may be the number of islands, for the rail's end.
  int firstRow(int rail, int position) const { return firstRows_[rail * islands() + position]; }
  const std::vector<uint32_t>& ranksByRow() const { return ranksByRow_; }

 private:
  struct Place {
    int index;
    int row;
  };

  void packRows() {
    std::vector<int> islandsByPosition(islands());
    for (int island = 0; island < islands(); ++island) islandsByPosition[positionOf(island)] = island;
    for (int rail = 0; rail < rails_; ++rail) {
      for (const int island : islandsByPosition) {
        firstRows_.push_back(static_cast<int>(ranksByRow_.size()));
        for (size_t index = rail; index < members_[island].size(); index += rails_) {
          places_[members_[island][index]].row = static_cast<int>(ranksByRow_.size());
          ranksByRow_.push_back(members_[island][index]);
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
  int mostMembers_ = 0;
  std::vector<Level> levels_;
  std::vector<int> firstRows_;
  std::vector<uint32_t> ranksByRow_;
};

}  // namespace weft::detail
