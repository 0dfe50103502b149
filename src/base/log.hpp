#pragma once

#include <string>
#include <weft/export.hpp>

namespace weft::detail {

/// In the order of `WEFT_LOG_LEVEL`'s choices.
enum class LogLevel { Debug, Info, Warning, Error, None };

/// Reads the log's settings, and throws if they are wrong.
void configureLog();

/// Never blocks: another thread writes the line, and the caller waits for that 20 ms at most.
void log(LogLevel level, const std::string& message) noexcept;

/// The same for a line "weft: `message`" on standard error, whatever the log's settings are.
WEFT_API void printError(const std::string& message) noexcept;

/// Waits up to a second until all lines, and the trace's faults, are written. `exit` does so; call it before `_exit` or
/// `abort`.
WEFT_API void flushLog() noexcept;

}  // namespace weft::detail
