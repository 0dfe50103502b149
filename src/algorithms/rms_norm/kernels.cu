#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/rms_norm/bulk_norm.hpp"
#include "algorithms/rms_norm/packet_norm.hpp"
#include "algorithms/rms_norm/rms_norm.hpp"
#include "algorithms/rms_norm/two_step_norm.hpp"

namespace weft::detail {

template <template <class> class Body>
GpuKernel findFusedNormKernel(DataType type, int fixedRanks) {
  constexpr int kFixedRanks = Body<Float16>::kFixedRanks;
  if (type == DataType::Float16) return findKernelOfFormat<Body<Float16>, Float16, kFixedRanks>(fixedRanks);
  if (type == DataType::BFloat16) return findKernelOfFormat<Body<BFloat16>, BFloat16, kFixedRanks>(fixedRanks);
  return findKernelOfFormat<Body<Float32>, Float32, 0>(fixedRanks);
}

template GpuKernel findFusedNormKernel<PairNormKernel>(DataType, int);
template GpuKernel findFusedNormKernel<PacketNormKernel>(DataType, int);
template GpuKernel findFusedNormKernel<BulkNormKernel>(DataType, int);
template GpuKernel findCopyingKernel<NormKernel<Float16>>();
template GpuKernel findCopyingKernel<NormKernel<BFloat16>>();
template GpuKernel findCopyingKernel<NormKernel<Float32>>();
template GpuKernel findCopyingKernel<ExtremesKernel>();

}  // namespace weft::detail
