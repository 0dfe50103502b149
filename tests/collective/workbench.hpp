#pragma once

#include "support/oracle.hpp"

namespace weft::test {

struct Problem {
  size_t count;
  DataType type = DataType::Float16;
  ReduceOp op = ReduceOp::Sum;
  size_t inOffset = 0;  ///< In bytes.
  size_t outOffset = 0;
  bool inPlace = false;
  uint64_t seed = 0;

  size_t bytes() const { return count * sizeOf(type); }
};

/// A rank's buffers for all-reduces whose results it checks against the oracle.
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
  /// The output must be exact, and the bytes around it and the input unchanged.
  testing::AssertionResult verify(const Problem& problem);
  testing::AssertionResult solve(const Problem& problem);
  /// The output must be all ones, and the bytes around it unchanged.
  testing::AssertionResult verifySpoiled(const Problem& problem) const;

 private:
  Bytes inputOf(const Problem& problem, int rank) const;
  testing::AssertionResult expectOutput(const Problem& problem, const Bytes& expected) const;

  const Rank& rank_;
  Team team_;
  std::vector<Block> blocks_;
  std::vector<TeamBuffer> registrations_;
};

}  // namespace weft::test
