#pragma once

// The algorithms of `Collective::AllReduceRmsNorm`, whose `arguments` are an `RmsNorm` that has been checked.

#include <weft/algorithm.hpp>

namespace weft::detail {

/// One kernel, for small calls within an island.
std::unique_ptr<Algorithm> makeOneShotNorm();
/// Any all-reduce, and then a kernel for the rest.
std::unique_ptr<Algorithm> makeTwoStepNorm();

}  // namespace weft::detail
