#pragma once

// Writes that may block for good, as on a pipe that nobody reads, run on a thread that lives while there are any.

#include <chrono>
#include <functional>

namespace weft::detail {

/// Each has a queue and a thread of its own, so a blocked one holds up no other.
enum class Output { StandardError, LogFile, Trace };

/// `dropped` counts the writes just before this one that were dropped because the queue was full.
using Write = std::function<void(size_t dropped)>;

/// Queues `write`, which must not throw and must keep `descriptor` open. So that a crash right afterwards loses
/// nothing, this waits for it, but only until the queue has been busy for 20 ms.
void writeInBackground(Output output, int descriptor, Write write);

void awaitBackgroundWrites(std::chrono::milliseconds limit);

}  // namespace weft::detail
