#pragma once

#include "collective/math/rule.hpp"
#include "collective/plan.hpp"

namespace weft::detail {

/// The all-reduce kernel for these arguments, or null in a build without a GPU. Its parameters are a `Call`, a
/// `TeamView` and, in the bulk algorithm, a `Placement`. A `usual` call adds, and unless it is bulk, its buffers are
/// whole, aligned 8-byte words, and not empty.
const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks);

}  // namespace weft::detail
