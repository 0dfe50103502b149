#include <weft/device/team/kernel.hpp>

#include "experts/kernels.hpp"

namespace weft::detail::experts {

template <class GivenStep, bool kIsDirect>
GpuKernel findKernel() {
  return gpuKernelOf<StepKernel<GivenStep, kIsDirect>>();
}

template GpuKernel findKernel<DispatchStep, false>();
template GpuKernel findKernel<DispatchStep, true>();
template GpuKernel findKernel<CombineStep, false>();
template GpuKernel findKernel<CombineStep, true>();
template GpuKernel findKernel<CountStep, false>();

}  // namespace weft::detail::experts
