#pragma once

#include <array>
#include <weft/device/team/team_view.hpp>

namespace weft::detail {

/// The widest set that this processor has.
VectorSet widestVectorSet();

/// Reduces `bytes` of each source, in their order, into every target. A target may be one of the sources.
using CpuReduce = void (*)(const char* const* sources, size_t sourceCount, char* const* targets, size_t targetCount,
                           size_t bytes, Rule rule);
WEFT_API CpuReduce findCpuReduce(DataType type, Combine combine, VectorSet vectors);
/// Makes the move, and multiplies each element by the call's scalar on the way.
WEFT_API void scaleOnCpu(const KernelCall& call, Move move, VectorSet vectors);

/// Rounds to nearest and keeps subnormals while it lives, whatever the program has asked of the processor.
class StrictFloatingPoint {
 public:
  StrictFloatingPoint();
  ~StrictFloatingPoint();
  StrictFloatingPoint(const StrictFloatingPoint&) = delete;
  StrictFloatingPoint& operator=(const StrictFloatingPoint&) = delete;

 private:
  uint64_t saved_;
};

/// The arithmetic of the algorithms, for one CPU thread. `GpuMath` is its counterpart.
class CpuMath {
 public:
  static constexpr int kRanks = 0;
  static constexpr bool kReduces = true;

  CpuMath(const TeamView& team, const KernelCall& call)
      : reduce_(findCpuReduce(call.type, call.rule.combine, team.vectors)), rule_(call.rule), vectors_(team.vectors) {}

  /// For a rule that combines in the same way.
  CpuMath withRule(Rule rule) const {
    CpuMath other = *this;
    other.rule_ = rule;
    return other;
  }

  // In a pre-multiplied sum, each rank multiplies its own input as it sends or reduces it.
  static bool scales(const KernelCall& call) { return call.scales; }
  void scale(const KernelCall& call, Move move) const { scaleOnCpu(call, move, vectors_); }
  /// The same for `move(0)` to `move(count - 1)`. On a GPU the products are visible after the block's next barrier.
  template <class MoveOf>
  void scale(const KernelCall& call, uint32_t count, MoveOf move) const {
    for (uint32_t index = 0; index < count; ++index) scale(call, move(index));
  }
  /// The word itself, unless the call scales.
  uint2 scaled(const KernelCall& call, uint2 word) const {
    if (call.scales) scale(call, {reinterpret_cast<char*>(&word), reinterpret_cast<char*>(&word), sizeof word});
    return word;
  }

  /// Reduces one word from each rank, added in their order.
  template <class Word>
  class Partial {
   public:
    explicit Partial(const CpuMath& math) : math_(math) {}
    void add(int rank, Word word) { words_[count_ = rank] = word; }
    Word result() const {
      Word word;
      const auto source = [this](int rank) { return reinterpret_cast<const char*>(&words_[rank]); };
      math_.reduce(count_ + 1, source, 1, [&](int) { return reinterpret_cast<char*>(&word); }, sizeof word);
      return word;
    }

   private:
    const CpuMath& math_;
    std::array<Word, kMaxRanks> words_;
    int count_ = 0;
  };

  /// Reduces `bytes` from `source(0)` to `source(ranks - 1)` into each of `target(0)` to `target(targets - 1)`.
  template <class Source, class Target>
  void reduce(int ranks, Source source, int targets, Target target, uint32_t bytes) const {
    std::array<const char*, kMaxRanks> from;
    std::array<char*, kMaxRanks> to;
    for (int i = 0; i < ranks; ++i) from[i] = source(i);
    for (int i = 0; i < targets; ++i) to[i] = target(i);
    reduce_(from.data(), ranks, to.data(), targets, bytes, rule_);
  }

  /// The same from the ranks' inputs into `stage`, which peers read next, and `out`.
  template <class Source>
  void reduceInputs(int ranks, Source source, char* stage, char* out, uint32_t bytes) const {
    reduce(ranks, source, 2, [&](int which) { return which == 0 ? stage : out; }, bytes);
  }

  /// The same, where all sources but `self` are scratch, and all targets but the first.
  template <class Source, class Target>
  void reduceStaged(int ranks, Source source, int /*self*/, int targets, Target target, uint32_t bytes) const {
    reduce(ranks, source, targets, target, bytes);
  }

  /// The same into `out` alone, where all sources but `self` are scratch.
  template <class Source>
  void reduceInto(int ranks, Source source, int /*self*/, char* out, uint32_t bytes) const {
    reduce(ranks, source, 1, [&](int) { return out; }, bytes);
  }

  void reducePair(Move move, const char* addend) const {
    reduceInto(2, [&](int index) { return index == 0 ? addend : move.from; }, 0, move.to, move.bytes);
  }

 private:
  CpuReduce reduce_;
  Rule rule_;
  VectorSet vectors_;
};

}  // namespace weft::detail
