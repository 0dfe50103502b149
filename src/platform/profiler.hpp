#pragma once

// Ranges for a profiler, through NVTX. Only a build with CUDA has them.

#include <cstdint>
#include <string>

namespace weft::detail {

/// The other two may be called only if it is.
bool isProfilerAttached();
/// Ranges nest, within a thread.
void beginProfilerRange(const std::string& name, uint64_t number);
void endProfilerRange();

}  // namespace weft::detail
