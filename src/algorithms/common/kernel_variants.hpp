#pragma once

// Only for the files named kernels.cu.

#include "algorithms/common/launch.hpp"

namespace weft::detail {

/// A build that only checks that the code compiles may leave out the kernels for fixed numbers of ranks.
#ifdef WEFT_ONLY_GENERAL_KERNELS
inline constexpr bool kBuildsFixedKernels = false;
#else
inline constexpr bool kBuildsFixedKernels = true;
#endif

/// `kFixedRanks` has a bit for each of 2, 4 and 8 ranks that has a kernel of its own. The others get the general one.
template <class Body, class Format, int kFixedRanks>
GpuKernel findKernelOfFormat(int fixedRanks) {
  constexpr int kBuilt = kBuildsFixedKernels ? kFixedRanks : 0;
  if (fixedRanks == 2) return gpuKernelOf<Body, GpuMath<Format, (kBuilt & 2)>>();
  if (fixedRanks == 4) return gpuKernelOf<Body, GpuMath<Format, (kBuilt & 4)>>();
  if (fixedRanks == 8) return gpuKernelOf<Body, GpuMath<Format, (kBuilt & 8)>>();
  return gpuKernelOf<Body, GpuMath<Format, 0>>();
}

template <class Body>
GpuKernel findReducingKernel(DataType type, int fixedRanks) {
  return withFormat(type, [=](auto format) {
    using Format = decltype(format);
    constexpr bool kIsOfModels =
        std::is_same_v<Format, Float16> || std::is_same_v<Format, BFloat16> || std::is_same_v<Format, Float32>;
    return findKernelOfFormat<Body, Format, (Body::kHasFixedRanks && kIsOfModels ? 2 | 4 | 8 : 0)>(fixedRanks);
  });
}

template <class Body>
GpuKernel findCopyingKernel() {
  return gpuKernelOf<Body>();
}

}  // namespace weft::detail
