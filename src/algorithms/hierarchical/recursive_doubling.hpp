#pragma once

#include "algorithms/hierarchical/rail.hpp"

namespace weft::detail {

/// The steps of the islands' first ranks for a small message, which travels whole. That takes the fewest trips.
class RecursiveDoubling {
 public:
  using Island = std::optional<int>;

  /// The data is at `from` until a step has left it in `buffer`.
  RecursiveDoubling(const RankLayout& layout, const char* from, char* buffer, uint64_t bytes, std::vector<Step>& steps)
      : layout_(layout), from_(from), buffer_(buffer), bytes_(bytes), steps_(steps) {}

  /// For all, or only for `target`.
  void reduce(Island target) {
    if (topology_.islands() == 3 && !target) return reduceAmongThree();
    if (isGuest()) {
      send(addStep(), island_ - 1);
    } else {
      reduceAmongHeads(target);
    }
    if (target.value_or(head_ + 1) == head_ + 1) serveGuest();
  }

  void broadcastFrom(int source) {
    const int origin = tree_.groupOf(source);
    const bool beginsAtGuest = source == head_ + 1 && group_ == origin;
    if (beginsAtGuest && isGuest()) return send(addStep(), head_);
    if (beginsAtGuest) receive(addStep(), source);
    for (int bit = 1; bit < tree_.groups() && !isGuest(); bit *= 2) {
      const int distance = group_ ^ origin;
      if (distance < bit) send(addStep(), across(bit));
      if (distance >= bit && distance < 2 * bit) receive(addStep(), across(bit));
    }
    if (!beginsAtGuest) serveGuest();
  }

 private:
  bool isGuest() const { return island_ != head_; }
  int across(int bit) const { return tree_.headOf(group_ ^ bit); }
  /// Those of the subtree of that many groups which has this rank's group.
  int ranksAround(int groups) const {
    const int first = group_ / groups * groups;
    return topology_.ranksOn(tree_.headOf(first), tree_.headOf(first + groups));
  }

  /// Each sends to both others, which is one trip instead of three.
  void reduceAmongThree() {
    const auto received = [&](int island) {
      return island == island_ ? nullptr : layout_.temporary.data() + island * roundUp<uint64_t>(bytes_, 16);
    };
    Transfers& step = addStep();
    for (const int other : {(island_ + 1) % 3, (island_ + 2) % 3}) {
      send(step, other);
      step.list.push_back({leaderOf(other), false, received(other), bytes_});
    }
    if (bytes_ > 0) steps_.push_back({reductionOf(topology_, 1, received, from_, buffer_, bytes_)});
  }

  void reduceAmongHeads(Island target) {
    if (tree_.hasGuest(group_)) {
      receive(addStep(), island_ + 1, {ranksAround(1), topology_.ranksOn(island_, island_ + 1)});
    }
    for (int bit = 1; bit < tree_.groups(); bit *= 2) {
      Transfers& step = addStep();
      const bool handsOver = target && ((group_ ^ tree_.groupOf(*target)) & bit) != 0;
      if (handsOver || !target) send(step, across(bit));
      if (handsOver) return;
      step.sendsFirst = !target && from_ == buffer_;
      receive(step, across(bit), {ranksAround(2 * bit), ranksAround(bit)});
    }
  }

  void serveGuest() {
    if (isGuest()) {
      receive(addStep(), head_);
    } else if (tree_.hasGuest(group_)) {
      send(addStep(), head_ + 1);
    }
  }

  int leaderOf(int island) const { return topology_.members(island).front(); }
  Transfers& addStep() { return std::get<Transfers>(steps_.emplace_back(Step{Transfers{}}).work); }
  void send(Transfers& step, int island) const {
    step.list.push_back({leaderOf(island), true, const_cast<char*>(from_), bytes_});
  }
  /// After the step's send. With a coverage it reduces.
  void receive(Transfers& step, int island, Coverage coverage = {}) {
    step.list.push_back({leaderOf(island), false, buffer_, bytes_, coverage.ranksOfFirst > 0 ? from_ : nullptr});
    step.list.back().coverage = coverage;
    from_ = buffer_;
  }

  const RankLayout& layout_;
  const char* from_;
  char* const buffer_;
  const uint64_t bytes_;
  std::vector<Step>& steps_;
  const Topology& topology_ = layout_.topology;
  const ReductionTree tree_ = topology_.tree();
  const int island_ = topology_.islandOf(layout_.rank);
  const int group_ = tree_.groupOf(island_);
  const int head_ = tree_.headOf(group_);
};

}  // namespace weft::detail
