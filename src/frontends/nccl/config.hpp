#pragma once

#include "frontends/nccl/abi.hpp"

namespace weft::nccl {

/// Refuses the values that NCCL refuses, in the fields that have no effect on Weft.
void checkIgnoredFields(const Config& config);

}  // namespace weft::nccl
