#pragma once

#include <weft/team.hpp>

namespace weft::test::gpu {

/// Runs a kernel whose blocks each need all of a multiprocessor's shared memory, as a matrix product's do, and waits
/// for it.
void runLargeKernel(Stream stream);

}  // namespace weft::test::gpu
