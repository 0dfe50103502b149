#pragma once

// What a block tells a GPU's L2 cache. All its threads make the call. Where there is no such hint, nothing happens.

#include "algorithms/device/block.hpp"

namespace weft::detail {

/// Starts to load what the block is about to read.
WEFT_DEVICE_INLINE void prefetchSpan([[maybe_unused]] const char* from, [[maybe_unused]] uint32_t bytes) {
#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 900
  constexpr uint32_t kUnit = 16;
  // The first warp is busy with barriers.
  if (threadIdx.x == kWarpLanes && addressOf(from) % kUnit == 0 && bytes >= kUnit) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes / kUnit * kUnit) : "memory");
  }
#endif
}

/// Drops whole lines of this GPU's memory that the block has finished with, so that they are not written back. This
/// counts as a store of junk, which a barrier must order before the next store there.
WEFT_DEVICE_INLINE void discardSpan([[maybe_unused]] char* from, [[maybe_unused]] uint32_t bytes) {
#if WEFT_ON_NVIDIA && __CUDA_ARCH__ >= 800
  constexpr uint32_t kLine = 128;
  __syncthreads();
  for (uint32_t at = threadIdx.x * kLine; at < bytes; at += kBulkThreads * kLine) {
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(from + at) : "memory");
  }
#endif
}

}  // namespace weft::detail
