#pragma once

#include "support/oracle.hpp"
#include "team/problem.hpp"

namespace weft::test {

/// A rank's buffers for calls whose results it checks against the oracle.
class Workbench {
 public:
  enum class Memory { Plain, Allocated, Registered };

  /// Collective, as is its destruction.
  Workbench(const Rank& rank, const Team& team, size_t capacity, Memory memory = Memory::Plain);
  ~Workbench();
  Workbench(const Workbench&) = delete;
  Workbench& operator=(const Workbench&) = delete;

  /// Writes the input, and noise in and around the output.
  void prepare(const Problem& problem);
  void start(const Problem& problem, Stream stream);
  void start(const Problem& problem) { start(problem, rank_.stream); }
  /// The output must be exact, and the bytes around it and the input unchanged. Throws the team's fault.
  testing::AssertionResult verify(const Problem& problem);
  testing::AssertionResult solve(const Problem& problem);
  /// The output must be all ones, and the bytes around it unchanged.
  testing::AssertionResult verifyPoisoned(const Problem& problem) const;
  /// For a call that a fault may have reached too late to matter.
  testing::AssertionResult verifyPoisonedOrExact(const Problem& problem) const;
  /// All must be as `prepare` left it.
  testing::AssertionResult verifyUntouched(const Problem& problem) const;

 private:
  enum class Outcome { Untouched, Exact, Spoiled };
  struct Places;

  /// What the input of `rank`, or the reduction of all, repeats.
  Bytes stretchOf(const Problem& problem, int rank) const;
  // What these two return lasts until either is called again.
  const Bytes& inputOf(const Problem& problem, const Places& places) const;
  /// The output, with the margins around it.
  const Bytes& frameOf(const Problem& problem, const Places& places, Outcome outcome) const;
  testing::AssertionResult holds(const Block& block, size_t offset, const Bytes& expected) const;
  testing::AssertionResult expect(const Problem& problem, Outcome outcome) const;

  const Rank& rank_;
  Team team_;
  std::vector<Block> blocks_;
  std::vector<TeamBuffer> registrations_;
  mutable Bytes draft_;  ///< Kept, since fresh pages would take most of a test's time.
};

/// Problems with buffers of their own, so that they can run with nothing in between.
class Sequence {
 public:
  /// Collective, as is its destruction.
  Sequence(const Rank& rank, const Team& team, std::vector<Problem> problems,
           Workbench::Memory memory = Workbench::Memory::Plain);

  /// Each time with new inputs.
  void prepare();
  void start(const std::function<void()>& beforeEach = [] {});
  testing::AssertionResult verify() { return forAll(&Workbench::verify); }
  testing::AssertionResult verifyPoisoned() { return forAll(&Workbench::verifyPoisoned); }
  testing::AssertionResult verifyUntouched() { return forAll(&Workbench::verifyUntouched); }
  testing::AssertionResult solve() { return prepare(), start(), verify(); }

 private:
  testing::AssertionResult forAll(const std::function<testing::AssertionResult(Workbench&, const Problem&)>& check);

  std::vector<Problem> problems_;
  Workbench bench_;
};

/// A team on the rank's device. On a GPU, where a hang holds up a scarce machine, it soon gives up.
Team teamOf(const Rank& rank, int maxBlocks = 0);

}  // namespace weft::test
