#pragma once

#include <functional>
#include <optional>

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::detail {

/// One rank's steps with the same member of other islands, on a buffer that all of them lay out alike.
///
/// Whatever the size, a reduction pairs guests with their heads, then groups that differ in their lowest bit, and so on
/// up. Each operation is commutative, so that one tree fixes the bits.
class Rail {
 public:
  /// Where a group's position begins in the buffer, up to that after the last.
  using Boundary = std::function<uint64_t(int position)>;
  using Island = std::optional<int>;

  /// The data is at `from` until a step has left it in `buffer`. With `isWhole`, which needs the fewest steps, it is
  /// not cut into positions.
  Rail(const RankLayout& layout, const char* from, char* buffer, Boundary boundary, bool isWhole,
       std::vector<Step>& steps);

  // The first half leaves each group's head with its position.

  /// Only toward `target`, if there is one and the buffer is whole.
  void reduce(Island target = {});
  void scatterFrom(int source);
  /// A guest's own bytes start at `boundary`.
  void collectGuest(uint64_t boundary);

  // The second half gives that to all, or what is named.

  void gather(Island target = {}, Island source = {});
  void returnGuest(uint64_t boundary);

 private:
  struct Range {
    uint64_t begin;
    uint64_t end;
  };

  bool isGuest() const { return island_ != topology_.headOf(group_); }
  bool isHost() const { return !isGuest() && topology_.hasGuest(group_); }
  int onIsland(int island) const { return topology_.members(island)[rail_]; }
  int across(int bit) const { return onIsland(topology_.headOf(group_ ^ bit)); }
  /// What `group` has once the buffer has been halved by the bits up to `bit`.
  Range rangeOf(int group, int bit) const;
  /// Those of the subtree of that many groups which has this rank's group.
  int ranksAround(int groups) const;
  Range all() const { return {boundary_(0), boundary_(topology_.groups())}; }
  Range guestRange(uint64_t boundary) const { return {boundary, boundary_(topology_.positionOf(group_) + 1)}; }

  TransferStep& addStep();
  void send(TransferStep& step, int peer, Range range) const;
  void receive(TransferStep& step, int peer, Range range, bool combines);

  const Topology& topology_;
  const int island_;
  const int group_;
  const int rail_;
  const char* from_;
  char* const buffer_;
  const Boundary boundary_;
  const bool isWhole_;
  std::vector<Step>& steps_;
};

}  // namespace weft::detail
