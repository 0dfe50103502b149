#pragma once

// What the files of kernels share.

#include <weft/cuda/runtime.hpp>
#include <weft/device/team/gpu_math.hpp>

#include "algorithms/kernels.hpp"

/// Leaves room for two blocks on a multiprocessor. HIP counts the wavefronts on each of its four SIMD units instead.
#if WEFT_FOR_AMD
#define WEFT_TWO_BLOCKS_OF(threads) __launch_bounds__(threads, 2 * divideUp(threads, 4 * kWarpLanes))
#else
#define WEFT_TWO_BLOCKS_OF(threads) __launch_bounds__(threads, 2)
#endif

namespace weft::detail {

/// The launch lets the GPU set this kernel up while the one before it in the stream winds down. It must not touch
/// memory before that one is over.
__device__ __forceinline__ void awaitEarlierKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Calls `find(math)` with a null pointer to the arithmetic. The sums that models make get their own at the usual
/// sizes.
template <class Find>
const void* withMath(Algorithm algorithm, DataType type, bool usual, int ranks, Find find) {
  return withFormat(type, [&](auto format) -> const void* {
    using Format = decltype(format);
    if constexpr (std::is_same_v<Format, Float16> || std::is_same_v<Format, BFloat16> ||
                  std::is_same_v<Format, Float32>) {
      const int rounded = algorithm != Algorithm::Bulk || ranks <= 2 || ranks > 8 ? ranks : ranks <= 4 ? 4 : 8;
      if (usual && rounded == 2) return find(static_cast<GpuMath<Format, 2>*>(nullptr));
      if (usual && rounded == 4) return find(static_cast<GpuMath<Format, 4>*>(nullptr));
      if (usual && rounded == 8) return find(static_cast<GpuMath<Format, 8>*>(nullptr));
    }
    return find(static_cast<GpuMath<Format, 0>*>(nullptr));
  });
}

}  // namespace weft::detail
