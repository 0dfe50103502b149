#pragma once

#include "cli/common/processes.hpp"

namespace weft::cli {

/// Turns this process into `command`, with Weft's libnccl.so.2 in NCCL's place. Returns only if that cannot be started,
/// with the status that a shell would give.
int preload(const Command& command);

/// Prints the state of the teams of `process` and of those below it; with 0, of all of this user's on this host.
int status(int process, bool json);

}  // namespace weft::cli
