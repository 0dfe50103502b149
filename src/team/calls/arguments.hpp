#pragma once

#include "algorithms/hierarchical/steps.hpp"
#include "team/calls/team_call.hpp"
#include "team/executor/executor.hpp"
#include "team/memory/window_index.hpp"

namespace weft::detail {

/// A call whose arguments are sound. A buffer that this rank does not use is null and empty.
struct CheckedCall {
  Task task;
  uint64_t inBytes;
  uint64_t outBytes;
  uint64_t signature;
  DataType type;
  ReduceOp op;
  Stream stream;
};

/// Throws for the arguments that no call of one rank can have.
class ArgumentChecker {
 public:
  ArgumentChecker(int rank, int ranks, const Executor& executor, const WindowIndex& windows)
      : rank_(rank), ranks_(ranks), executor_(executor), windows_(windows) {}

  /// `rejected` goes into the signature.
  CheckedCall check(const TeamCall& call, uint64_t rejected) const;
  void checkBuffer(const void* pointer, uint64_t bytes, const char* role, Stream stream) const;

 private:
  void checkOverlap(const CheckedCall& call) const;

  const int rank_;
  const int ranks_;
  const Executor& executor_;
  const WindowIndex& windows_;
};

}  // namespace weft::detail
