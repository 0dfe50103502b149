#pragma once

// Memory that a graph's kernels need for as long as the graph can be replayed.

#include <memory>
#include <weft/export.hpp>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name

namespace weft::detail {

/// Holds `memory` until the graph that `stream` is capturing, its copies and their replays are gone.
WEFT_API void keepForGraph(CUstream_st* stream, int device, std::shared_ptr<const void> memory);
/// Drops what no graph needs any more. CUDA says so on a thread that may not free memory, so it waits for this call.
WEFT_API void releaseGraphMemory();

}  // namespace weft::detail
