#pragma once

#include <memory>

#include "platform/gpu.hpp"

namespace weft::detail {

/// Reserves `count` of a GPU's multiprocessors for kernels that wait, for as long as the result is held. All processes
/// of the host draw on one pool, which leaves some multiprocessors to the user's kernels. Null if too few are left.
std::shared_ptr<const void> reserveMultiprocessors(const GpuProperties& gpu, int count);

}  // namespace weft::detail
