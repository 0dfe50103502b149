#pragma once

#include <functional>
#include <optional>

#include "algorithms/hierarchical/schedule.hpp"

namespace weft::detail {

/// One rank's steps with the same member of other islands, on a buffer that all of them lay out alike. Large messages
/// use recursive halving and doubling, and small ones (`isWhole`) recursive doubling.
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
       std::vector<Step>& steps)
      : topology_(layout.topology),
        island_(topology_.islandOf(layout.rank)),
        group_(topology_.groupOf(island_)),
        rail_(topology_.indexOf(layout.rank)),
        from_(from),
        buffer_(buffer),
        boundary_(std::move(boundary)),
        isWhole_(isWhole),
        steps_(steps) {}

  // The first half leaves each group's head with its position.

  /// Only toward `target`, if there is one and the buffer is whole.
  void reduce(Island target = {}) {
    if (isGuest()) return send(addStep(), onIsland(island_ - 1), all());
    if (hasGuest()) {
      TransferStep& step = addStep();
      step.coverage = {.ranks = ranksAround(1), .ranksOfFirst = topology_.ranksOn(island_, island_ + 1)};
      receive(step, onIsland(island_ + 1), all(), true);
    }
    const bool isOneWay = isWhole_ && target;
    for (int bit = 1; bit < topology_.groups(); bit *= 2) {
      TransferStep& step = addStep();
      const bool handsOver = isOneWay && ((group_ ^ topology_.groupOf(*target)) & bit) != 0;
      if (handsOver || !isOneWay) send(step, across(bit), rangeOf(group_ ^ bit, bit));
      if (handsOver) return;
      step.coverage = {.ranks = ranksAround(2 * bit), .ranksOfFirst = ranksAround(bit)};
      step.sendsFirst = isWhole_ && !isOneWay && from_ == buffer_;
      receive(step, across(bit), rangeOf(group_, bit), true);
    }
  }

  void scatterFrom(int source) {
    const int origin = topology_.groupOf(source);
    if (group_ == origin && source != topology_.headOf(origin)) {
      if (isGuest()) {
        send(addStep(), onIsland(island_ - 1), all());
      } else {
        receive(addStep(), onIsland(source), all(), false);
      }
    }
    for (int bit = 1; bit < topology_.groups() && !isGuest(); bit *= 2) {
      const int distance = group_ ^ origin;
      if (distance < bit) send(addStep(), across(bit), rangeOf(group_ ^ bit, bit));
      if (distance >= bit && distance < 2 * bit) receive(addStep(), across(bit), rangeOf(group_, bit), false);
    }
  }

  /// A guest's own bytes start at `boundary`.
  void collectGuest(uint64_t boundary) {
    if (isGuest()) send(addStep(), onIsland(island_ - 1), guestRange(boundary));
    if (hasGuest()) receive(addStep(), onIsland(island_ + 1), guestRange(boundary), false);
  }

  // The second half gives that to all, or what is named.

  void gather(Island target = {}, Island source = {}) {
    // Whether a group takes in its partner's range at this bit.
    const auto takes = [&](int group, int bit) {
      return target ? (group ^ topology_.groupOf(*target)) < bit : !source || group != topology_.groupOf(*source);
    };
    for (int bit = topology_.groups() / 2; bit > 0 && !isWhole_ && !isGuest(); bit /= 2) {
      if (!takes(group_, bit) && !takes(group_ ^ bit, bit)) continue;
      TransferStep& step = addStep();
      if (takes(group_ ^ bit, bit)) send(step, across(bit), rangeOf(group_, bit));
      if (takes(group_, bit)) receive(step, across(bit), rangeOf(group_ ^ bit, bit), false);
    }
    const int guest = topology_.headOf(group_) + 1;
    if (target.value_or(guest) != guest || source == guest) return;
    if (isGuest()) receive(addStep(), onIsland(island_ - 1), all(), false);
    if (hasGuest()) send(addStep(), onIsland(guest), all());
  }

  void returnGuest(uint64_t boundary) {
    if (isGuest()) receive(addStep(), onIsland(island_ - 1), guestRange(boundary), false);
    if (hasGuest()) send(addStep(), onIsland(island_ + 1), guestRange(boundary));
  }

 private:
  struct Range {
    uint64_t begin;
    uint64_t end;
  };

  bool isGuest() const { return island_ != topology_.headOf(group_); }
  bool hasGuest() const { return !isGuest() && topology_.hasGuest(group_); }
  int onIsland(int island) const { return topology_.members(island)[rail_]; }
  int across(int bit) const { return onIsland(topology_.headOf(group_ ^ bit)); }

  /// What `group` has once the buffer has been halved by the bits up to `bit`.
  Range rangeOf(int group, int bit) const {
    if (isWhole_) return all();
    const int width = topology_.groups() / (2 * bit);
    const int first = topology_.positionOf(group) / width * width;
    return {boundary_(first), boundary_(first + width)};
  }

  /// Those of the subtree of that many groups which has this rank's group.
  int ranksAround(int groups) const {
    const int first = group_ / groups * groups;
    return topology_.ranksOn(topology_.headOf(first), topology_.headOf(first + groups));
  }

  Range all() const { return {boundary_(0), boundary_(topology_.groups())}; }
  Range guestRange(uint64_t boundary) const { return {boundary, boundary_(topology_.positionOf(group_) + 1)}; }

  TransferStep& addStep() { return std::get<TransferStep>(steps_.emplace_back(TransferStep{})); }

  void send(TransferStep& step, int peer, Range range) const {
    step.list.push_back({peer, true, const_cast<char*>(from_) + range.begin, range.end - range.begin});
  }

  /// After the step's send.
  void receive(TransferStep& step, int peer, Range range, bool combines) {
    step.list.push_back(
        {peer, false, buffer_ + range.begin, range.end - range.begin, combines ? from_ + range.begin : nullptr});
    from_ = buffer_;
  }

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
