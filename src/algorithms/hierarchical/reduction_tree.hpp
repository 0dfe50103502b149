#pragma once

#include <bit>

namespace weft::detail {

/// The order in which the results of some islands are reduced, which fixes the bits. Each operation is commutative.
///
/// The leaves form a power of two of groups. Where there are more, a group's first leaf, its head, is first reduced
/// with a second, its guest. Then come the groups that differ in their lowest bit, and so on up.
class ReductionTree {
 public:
  explicit ReductionTree(int leaves)
      : groups_(static_cast<int>(std::bit_floor(static_cast<unsigned>(leaves)))), guests_(leaves - groups_) {}

  int groups() const { return groups_; }
  int groupOf(int leaf) const { return leaf < 2 * guests_ ? leaf / 2 : leaf - guests_; }
  /// `group` may be the number of groups, for the end.
  int headOf(int group) const { return group < guests_ ? 2 * group : group + guests_; }
  bool hasGuest(int group) const { return group < guests_; }

  /// Calls `visit(first, middle, end)` for each operation, after those that it needs. Its operands are the results of
  /// the leaves from `first` and from `middle`.
  template <class Visit>
  void forEachOperation(Visit visit) const {
    for (int group = 0; group < guests_; ++group) visit(2 * group, 2 * group + 1, 2 * group + 2);
    for (int bit = 1; bit < groups_; bit *= 2) {
      for (int group = 0; group < groups_; group += 2 * bit)
        visit(headOf(group), headOf(group + bit), headOf(group + 2 * bit));
    }
  }

 private:
  int groups_;
  int guests_;
};

}  // namespace weft::detail
