#pragma once

#include <functional>

#include "algorithms/hierarchical/pipeline.hpp"

namespace weft::detail {

/// Reduces the results of all runs of `stride` islands into `to`. `received(run)` is one of them, which it may
/// overwrite, or null for the one at `own`.
template <class Received>
ReductionStep reductionOf(const Topology& topology, int stride, Received received, const char* own, char* to,
                          uint64_t bytes) {
  const int runs = topology.islands() / stride;
  std::vector<char*> results(runs);
  for (int run = 0; run < runs; ++run) results[run] = received(run);
  const auto resultAt = [&](int run) -> const char* { return results[run] != nullptr ? results[run] : own; };
  ReductionStep step{{}, bytes};
  ReductionTree(runs).forEachOperation([&](int first, int middle, int end) {
    char* spare = results[first] != nullptr ? results[first] : results[middle];
    step.pairs.push_back(
        {end - first == runs ? to : spare,
         resultAt(first),
         resultAt(middle),
         {topology.ranksOn(first * stride, end * stride), topology.ranksOn(first * stride, middle * stride)}});
    results[first] = spare;
  });
  return step;
}

/// One rank's stages with the same member of other islands, on a buffer that all of them lay out alike. It has a
/// position for each island. At each of the topology's levels, a rank sends every part straight to the one who keeps
/// it.
class Rail {
 public:
  /// Where a position begins in the buffer, up to that after the last.
  using Boundary = std::function<uint64_t(int position)>;
  using Island = std::optional<int>;

  /// The data is at `from` until a stage has left it in `buffer`. A rank that has no rail gets empty stages.
  Rail(const RankLayout& layout, const char* from, char* buffer, Boundary boundary, Stages& stages)
      : topology_(layout.topology),
        island_(topology_.islandOf(layout.rank)),
        rail_(topology_.indexOf(layout.rank)),
        from_(from),
        buffer_(buffer),
        boundary_(std::move(boundary)),
        stages_(stages) {}

  /// How many parts `reduce` receives before it reduces them. Each is one position.
  static int receivedAhead(const Topology& topology) {
    return topology.levels().back().radix > 2 ? topology.levels().back().radix - 1 : 0;
  }
  static int reducingStages(const Topology& topology) {
    return static_cast<int>(topology.levels().size()) + (receivedAhead(topology) > 0 ? 1 : 0);
  }

  // The first half leaves each island with its position.

  /// The result goes to `result` if that is not null. `inbox` has room for the parts that are received ahead.
  void reduce(char* inbox, char* result = nullptr) {
    if (!hasRail()) return stages_.resize(stages_.size() + reducingStages(topology_));
    for (const Level& level : topology_.levels()) {
      const Range own = rangeOf(island_, level);
      char* to = result != nullptr && &level == &topology_.levels().back() ? result : buffer_ + own.begin;
      // The tree reads the parts by digit, and this rank's own lies elsewhere.
      const auto partOf = [&](int digit) {
        return inbox + (digit - (digit > level.digitOf(island_) ? 1 : 0)) * own.bytes;
      };
      addStage(level, [&](Transfers& step, int other) {
        send(step, other, rangeOf(other, level));
        Transfer received{rankOn(other), false, to, own.bytes, from_ + own.begin};
        if (level.radix == 2) {
          received.coverage = {ranksAround(island_, 2 * level.stride), ranksAround(island_, level.stride)};
        } else {
          received = {rankOn(other), false, partOf(level.digitOf(other)), own.bytes};
        }
        step.list.push_back(received);
      });
      if (level.radix > 2) reduceParts(level, own, partOf, to);
      from_ = buffer_;
    }
  }

  void scatterFrom(int source) {
    for (const Level& level : topology_.levels()) {
      addStage(level, [&](Transfers& step, int other) {
        if (isOnPathTo(source, island_, level)) send(step, other, rangeOf(other, level));
        if (isOnPathTo(source, other, level)) receive(step, other, rangeOf(island_, level));
      });
    }
  }

  /// The second half gives that to all, or only to `target`. It leaves out what `scatterFrom(source)` has brought.
  void gather(Island target = {}, Island source = {}) {
    for (size_t index = topology_.levels().size(); index-- > 0;) {
      const Level& level = topology_.levels()[index];
      const auto takes = [&](int island) {
        return target ? isOnPathTo(*target, island, level) : !source || !isOnPathTo(*source, island, level);
      };
      addStage(level, [&](Transfers& step, int other) {
        if (takes(other)) send(step, other, rangeOf(island_, level));
        if (takes(island_)) receive(step, other, rangeOf(other, level));
      });
    }
  }

 private:
  using Level = Topology::Level;

  struct Range {
    uint64_t begin;
    uint64_t bytes;
  };

  bool hasRail() const { return rail_ < topology_.rails(); }
  int rankOn(int island) const { return topology_.members(island)[rail_]; }
  /// Whether only lower levels lie between the two.
  static bool isOnPathTo(int end, int island, const Level& level) {
    return island / level.stride == end / level.stride;
  }

  /// What `island` keeps at that level.
  Range rangeOf(int island, const Level& level) const {
    const int width = topology_.islands() / (level.stride * level.radix);
    const int first = topology_.positionOf(island) / width * width;
    return {boundary_(first), boundary_(first + width) - boundary_(first)};
  }

  /// Those of the subtree of that many islands which has `island`.
  int ranksAround(int island, int islands) const {
    return topology_.ranksOn(island / islands * islands, (island / islands + 1) * islands);
  }

  /// Calls `fill(step, island)` for the level's other islands.
  template <class Fill>
  void addStage(const Level& level, Fill fill) {
    Transfers step;
    for (int digit = 0; digit < level.radix && hasRail(); ++digit) {
      if (digit != level.digitOf(island_)) fill(step, level.withDigit(island_, digit));
    }
    stages_.emplace_back();
    if (!step.list.empty()) stages_.back() = std::move(step);
  }

  template <class PartOf>
  void reduceParts(const Level& level, Range own, PartOf partOf, char* to) {
    const auto operandAt = [&](int digit) { return digit == level.digitOf(island_) ? nullptr : partOf(digit); };
    stages_.emplace_back(reductionOf(topology_, level.stride, operandAt, from_ + own.begin, to, own.bytes));
  }

  void send(Transfers& step, int island, Range range) const {
    step.list.push_back({rankOn(island), true, const_cast<char*>(from_) + range.begin, range.bytes});
  }
  void receive(Transfers& step, int island, Range range) const {
    step.list.push_back({rankOn(island), false, buffer_ + range.begin, range.bytes});
  }

  const Topology& topology_;
  const int island_;
  const int rail_;
  const char* from_;
  char* const buffer_;
  const Boundary boundary_;
  Stages& stages_;
};

}  // namespace weft::detail
