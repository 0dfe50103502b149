#pragma once

#include "collective/executor.hpp"
#include "collective/schedule/steps.hpp"
#include "collective/window_index.hpp"

namespace weft::detail {

/// A call of a team, as its user made it.
struct TeamCall {
  Collective collective;
  const void* in = nullptr;
  void* out = nullptr;
  size_t count = 0;
  DataType type{};
  ReduceOp op{};
  int root = 0;  ///< Or the peer.
  Stream stream = nullptr;
};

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
  ArgumentChecker(int rank, int ranks, bool isOneIsland, const Executor& executor, const WindowIndex& windows)
      : rank_(rank), ranks_(ranks), isOneIsland_(isOneIsland), executor_(executor), windows_(windows) {}

  /// `rejected` goes into the signature.
  CheckedCall check(const TeamCall& call, uint64_t rejected) const;

 private:
  void checkBuffer(const void* pointer, uint64_t bytes, const char* role) const;
  void checkOverlap(const CheckedCall& call) const;

  const int rank_;
  const int ranks_;
  const bool isOneIsland_;
  const Executor& executor_;
  const WindowIndex& windows_;
};

}  // namespace weft::detail
