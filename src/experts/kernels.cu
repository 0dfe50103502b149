#include <weft/device/team/kernel.hpp>

#include "experts/kernels.hpp"

namespace weft::detail::experts {

template <class GivenStep>
GpuKernel findKernel() {
  return gpuKernelOf<StepKernel<GivenStep>>();
}

template GpuKernel findKernel<DispatchStep>();
template GpuKernel findKernel<CombineStep>();
template GpuKernel findKernel<CountStep>();

}  // namespace weft::detail::experts
