#pragma once

// Memory that a graph's kernels need for as long as the graph can be replayed.

#include <chrono>
#include <memory>
#include <weft/export.hpp>
#include <weft/vendor.hpp>

namespace weft::detail {

/// Holds `memory` until the graph that `stream` is capturing, its copies and their replays are gone. That slows
/// down each replay.
WEFT_API void keepForGraph(StreamObject* stream, int device, std::shared_ptr<const void> memory);
/// Holds `memory` for at least `time`, for replays that may be queued already.
void keepForReplays(std::shared_ptr<const void> memory, std::chrono::nanoseconds time);
/// Drops what no graph needs any more. CUDA says so on a thread that may not free memory, so it waits for this call.
WEFT_API void releaseGraphMemory();

}  // namespace weft::detail
