#pragma once

#include <functional>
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

// A write may block for good, as on a pipe that nobody reads. So a background thread does it, which lives only while
// writes are queued.

/// Each has a queue and a thread of its own, so a blocked one holds up no other.
enum class Output { StandardError, LogFile, Trace };

/// `dropped` counts the writes just before this one that were dropped because the queue was full.
using Write = std::function<void(size_t dropped)>;

/// Queues `write`, which must not throw and must keep `descriptor` open. So that a crash right afterwards loses
/// nothing, this waits for it, but only until the queue has been busy for 20 ms.
void writeInBackground(Output output, int descriptor, Write write);

}  // namespace weft::detail
