#pragma once

#include <cstdint>

namespace gpu_model {

/// How many atomics this process's GPUs have carried out for peers.
uint64_t atomicsForPeers();

}  // namespace gpu_model
