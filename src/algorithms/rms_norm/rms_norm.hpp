#pragma once

// The algorithms of `Collective::AllReduceRmsNorm`, whose `arguments` are an `RmsNorm` that has been checked. They
// choose by the shape, on which the ranks agree, and never by an array's alignment.

#include <weft/algorithm.hpp>

#include "algorithms/rms_norm/norm_call.hpp"

namespace weft::detail {

// These three are one kernel, within an island.
std::unique_ptr<Algorithm> makeOneShotNorm();
std::unique_ptr<Algorithm> makeTwoShotNorm();
std::unique_ptr<Algorithm> makeBulkNorm();
/// Any all-reduce, and then a kernel for the rest.
std::unique_ptr<Algorithm> makeTwoStepNorm();

/// Without the `sharing`.
NormArguments normArgumentsOf(const CheckedCall& call);

/// kernels.cu has them. Only the general kernels take `Float32`, or rows that are not whole, aligned vectors.
template <template <class> class Body>
GpuKernel findFusedNormKernel(DataType type, int fixedRanks);

}  // namespace weft::detail
