#pragma once

// Turns the body of a team's kernel into a GPU's kernel. A body is a struct that holds the kernel's own arguments, with
// `kThreads`, the most in a block, and `bool operator()(team, call, math)`. With `kMayOverlap` it heeds
// the call's `Overlap`.

#include <weft/device/team/gpu_math.hpp>

#if WEFT_COMPILES_KERNELS
#include <weft/cuda/runtime.hpp>
#endif

namespace weft::detail {

template <class Format, int kFixedRanks>
class GpuMath;

template <class Body, class = void>
inline constexpr bool kHeedsOverlap = false;
template <class Body>
inline constexpr bool kHeedsOverlap<Body, std::enable_if_t<Body::kMayOverlap>> = true;

#if WEFT_COMPILES_KERNELS
inline namespace with_gpu_compiler {

/// The GPU sets a kernel up while the one before it in the stream ends. It must not touch memory before this.
__device__ __forceinline__ void awaitEarlierKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// It takes effect once all blocks have come here or ended.
__device__ __forceinline__ void letNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Leaves room for two blocks on a multiprocessor. HIP counts the wavefronts on each of its four SIMD units instead.
template <class Body, class Math>
__global__ void __launch_bounds__(Body::kThreads, WEFT_FOR_AMD ? 2 * divideUp(Body::kThreads, 4 * kWarpLanes) : 2)
    teamKernel([[maybe_unused]] const __grid_constant__ KernelCall call,
               [[maybe_unused]] const __grid_constant__ TeamView team,
               [[maybe_unused]] const __grid_constant__ Body body) {
#if WEFT_ON_GPU
  constexpr bool kMayOverlap = kHeedsOverlap<Body>;
  if (kMayOverlap && call.overlap.startsEarly) {
    __threadfence();  // The multiprocessor's cache may hold what an earlier kernel has read.
  } else {
    awaitEarlierKernel();
  }
  if (kMayOverlap && call.overlap.letsNextStart) letNextKernelStart();
  const Math math(team, call);
  body(team, call, math);
  if (kMayOverlap && call.overlap.startsEarly) {
    __threadfence();
    __syncthreads();
    letNextKernelStart();
    if (blockIdx.x == 0) awaitEarlierKernel();  // The other blocks give up their multiprocessors.
  }
#endif
}

template <class Body, class Math = NoMath>
GpuKernel gpuKernelOf() {
  return gpuKernelAt(reinterpret_cast<const void*>(teamKernel<Body, Math>));
}

}  // namespace with_gpu_compiler
#else
template <class Body, class Math = NoMath>
GpuKernel gpuKernelOf() {
  return {};
}
#endif

}  // namespace weft::detail
