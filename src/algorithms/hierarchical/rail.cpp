#include "algorithms/hierarchical/rail.hpp"

namespace weft::detail {

Rail::Rail(const RankLayout& layout, const char* from, char* buffer, Boundary boundary, bool isWhole,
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

Rail::Range Rail::rangeOf(int group, int bit) const {
  if (isWhole_) return all();
  const int width = topology_.groups() / (2 * bit);
  const int first = topology_.positionOf(group) / width * width;
  return {boundary_(first), boundary_(first + width)};
}

int Rail::ranksAround(int groups) const {
  const int first = group_ / groups * groups;
  return topology_.ranksOn(topology_.headOf(first), topology_.headOf(first + groups));
}

TransferStep& Rail::addStep() { return std::get<TransferStep>(steps_.emplace_back(TransferStep{})); }

void Rail::send(TransferStep& step, int peer, Range range) const {
  step.list.push_back({peer, true, const_cast<char*>(from_) + range.begin, range.end - range.begin});
}

/// After the step's send.
void Rail::receive(TransferStep& step, int peer, Range range, bool combines) {
  step.list.push_back(
      {peer, false, buffer_ + range.begin, range.end - range.begin, combines ? from_ + range.begin : nullptr});
  from_ = buffer_;
}

void Rail::reduce(Island target) {
  if (isGuest()) return send(addStep(), onIsland(island_ - 1), all());
  if (isHost()) {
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

void Rail::scatterFrom(int source) {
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

void Rail::collectGuest(uint64_t boundary) {
  if (isGuest()) send(addStep(), onIsland(island_ - 1), guestRange(boundary));
  if (isHost()) receive(addStep(), onIsland(island_ + 1), guestRange(boundary), false);
}

void Rail::gather(Island target, Island source) {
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
  if (isHost()) send(addStep(), onIsland(guest), all());
}

void Rail::returnGuest(uint64_t boundary) {
  if (isGuest()) receive(addStep(), onIsland(island_ - 1), guestRange(boundary), false);
  if (isHost()) send(addStep(), onIsland(island_ + 1), guestRange(boundary));
}

}  // namespace weft::detail
