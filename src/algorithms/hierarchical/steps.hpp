#pragma once

// A collective, as one rank's steps. Each begins when the one before it has ended on this rank.

#include <variant>
#include <vector>

#include "algorithms/device/signature.hpp"
#include "algorithms/device/work.hpp"

namespace weft::detail {

/// A call of a collective, whose arguments have been checked.
struct Task {
  Collective collective;
  const char* in;
  char* out;
  uint64_t bytes;  ///< Those of `count` elements.
  int root = 0;
};

/// With all of the island.
struct AllReduceStep {
  const char* in;
  char* out;
  uint64_t bytes;
};

/// With all of the island.
struct ExchangeStep {
  Exchange parts;
  Coverage coverage;
};

struct Transfer {
  int peer;  ///< In the team.
  bool sends;
  char* data;
  uint64_t bytes;
  const char* addend = nullptr;  ///< Unless it is null, what is received is reduced with this.
  /// Those of `TransferMessage`, unless they are the collective's.
  uint64_t signature = 0;
  uint64_t ownCall = 0;
};

/// Messages that travel at once. A send may wait for its receive.
struct TransferStep {
  std::vector<Transfer> transfers;
  Coverage coverage{};      ///< The first operand is the addend.
  bool sendsFirst = false;  ///< As in `Transfers`.
};

using Step = std::variant<AllReduceStep, ExchangeStep, TransferStep, Rows>;

}  // namespace weft::detail
