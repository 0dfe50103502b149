#pragma once

// Tells how long queued work needs its memory: until a stream has passed it, or while a graph can be replayed.

#include <chrono>
#include <functional>
#include <memory>
#include <weft/export.hpp>
#include <weft/vendor.hpp>

namespace weft::detail {

/// Gives a function that tells whether `stream` has finished the work that it has now. It is empty during a capture.
WEFT_API std::function<bool()> markStream(StreamObject* stream, int device);

/// Holds `memory` until the graph that `stream` is capturing, its copies and their replays are gone. That slows
/// down each replay.
WEFT_API void keepForGraph(StreamObject* stream, int device, std::shared_ptr<const void> memory);
/// Holds `memory` for at least `time`, for replays that may be queued already.
void keepForReplays(std::shared_ptr<const void> memory, std::chrono::nanoseconds time);
/// Leaks memory, because work that is overdue may still touch it.
void abandon(std::shared_ptr<const void> memory);
/// Drops what no graph needs any more. CUDA says so on a thread that may not free memory, so it waits for this call.
WEFT_API void releaseGraphMemory();

}  // namespace weft::detail
