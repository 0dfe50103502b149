#pragma once

#include <weft/team.hpp>

namespace weft::test::gpu {

/// Runs a kernel whose blocks each need all of a multiprocessor's shared memory, and come in clusters of eight where
/// the GPU has those, as those of many of cuBLAS's matrix products do. Waits for it.
void runLargeKernel(Stream stream);

}  // namespace weft::test::gpu
