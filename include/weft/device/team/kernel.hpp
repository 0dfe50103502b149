#pragma once

// Turns the body of a team's kernel into a GPU's kernel. A body is a struct that holds the kernel's own arguments, with
// `kThreads`, the most in a block, and `bool operator()(team, call, math)`.

#include <weft/device/team/gpu_math.hpp>

#if WEFT_COMPILES_KERNELS
#include <weft/cuda/runtime.hpp>
#endif

namespace weft::detail {

template <class Format, int kFixedRanks>
class GpuMath;

#if WEFT_COMPILES_KERNELS
inline namespace with_gpu_compiler {

/// Leaves room for two blocks on a multiprocessor. HIP counts the wavefronts on each of its four SIMD units instead.
template <class Body, class Math>
__global__ void __launch_bounds__(Body::kThreads, WEFT_FOR_AMD ? 2 * divideUp(Body::kThreads, 4 * kWarpLanes) : 2)
    teamKernel([[maybe_unused]] const __grid_constant__ KernelCall call,
               [[maybe_unused]] const __grid_constant__ TeamView team,
               [[maybe_unused]] const __grid_constant__ Body body) {
#if __CUDA_ARCH__ >= 900
  // The GPU sets this kernel up while the one before it in the stream ends. It must not touch memory before that.
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
#if WEFT_ON_GPU
  const Math math(team, call);
  body(team, call, math);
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
