#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/rms_norm/kernels.hpp"

namespace weft::detail {

template <class Format>
GpuKernel findOneShotNormKernel() {
  return gpuKernelOf<OneShotNormKernel<Format>, GpuMath<Format, 0>>();
}

template GpuKernel findOneShotNormKernel<Float16>();
template GpuKernel findOneShotNormKernel<BFloat16>();
template GpuKernel findOneShotNormKernel<Float32>();
template GpuKernel findCopyingKernel<NormKernel<Float16>>();
template GpuKernel findCopyingKernel<NormKernel<BFloat16>>();
template GpuKernel findCopyingKernel<NormKernel<Float32>>();
template GpuKernel findCopyingKernel<ExtremesKernel>();

}  // namespace weft::detail
