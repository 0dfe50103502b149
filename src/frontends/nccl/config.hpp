#pragma once

// The variables that this library reads itself. libweft reads the others.

#include <cstdint>
#include <string>

#include "frontends/nccl/abi.hpp"

namespace weft::nccl {

/// Whether `NCCL_DEBUG` asks for refused calls to be printed.
bool printsErrors() noexcept;

/// What Weft takes from a communicator's configuration.
struct Choices {
  bool blocking = true;
  int maxBlocks = 0;
  std::string name{};

  /// `config` may be null. The environment overrides it, as in NCCL.
  static Choices from(const Config* config);
};

/// NCCL waits without a limit, and so does this library unless `WEFT_TIMEOUT` is set.
bool waitsForLateRanks();
/// How long the ranks of a new communicator wait for each other; -1 for no limit.
int64_t secondsToStart();

}  // namespace weft::nccl
