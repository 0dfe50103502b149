#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/rms_norm/bulk_norm.hpp"
#include "algorithms/rms_norm/packet_norm.hpp"
#include "algorithms/rms_norm/rms_norm.hpp"
#include "algorithms/rms_norm/two_step_norm.hpp"

namespace weft::detail {

template <template <class> class Body, class Format>
GpuKernel findOfFormat(int fixedRanks) {
  const auto orGeneral = [](auto ranks) {
    constexpr int kRanks =
        kBuildsFixedKernels && Body<Format>::hasKernelFor(decltype(ranks)::value) ? decltype(ranks)::value : 0;
    return gpuKernelOf<Body<Format>, GpuMath<Format, kRanks>>();
  };
  if (fixedRanks == 2) return orGeneral(std::integral_constant<int, 2>());
  if (fixedRanks == 4) return orGeneral(std::integral_constant<int, 4>());
  if (fixedRanks == 8) return orGeneral(std::integral_constant<int, 8>());
  return orGeneral(std::integral_constant<int, 0>());
}

template <template <class> class Body>
GpuKernel findFusedNormKernel(DataType type, int fixedRanks) {
  if (type == DataType::Float16) return findOfFormat<Body, Float16>(fixedRanks);
  if (type == DataType::Float32) return gpuKernelOf<Body<Float32>, GpuMath<Float32, 0>>();
  return findOfFormat<Body, BFloat16>(fixedRanks);
}

template GpuKernel findFusedNormKernel<PairNormKernel>(DataType, int);
template GpuKernel findFusedNormKernel<PacketNormKernel>(DataType, int);
template GpuKernel findFusedNormKernel<BulkNormKernel>(DataType, int);
template GpuKernel findCopyingKernel<NormKernel<Float16>>();
template GpuKernel findCopyingKernel<NormKernel<BFloat16>>();
template GpuKernel findCopyingKernel<NormKernel<Float32>>();
template GpuKernel findCopyingKernel<ExtremesKernel>();

}  // namespace weft::detail
