#pragma once

#include <string_view>

namespace weft::cli {

/// Makes sure that a write fails with an error, also past `ulimit -f`, and that no file takes the place of a closed
/// standard stream. Programs that this one starts see no change.
void prepareOutput();

/// Flushes standard output, and throws if any of it was lost.
void flushOutput();
/// Writes `text` first.
void writeOutput(std::string_view text);
/// For the end, when a network file system may still report a full disk.
void finishOutput();

}  // namespace weft::cli
