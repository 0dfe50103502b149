#pragma once

namespace weft::cli {

/// Prints the state of the teams of `process` and of those below it; with 0, of all of this user's on this host.
int status(int process, bool json);

}  // namespace weft::cli
