#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/one_shot.hpp"
#include "algorithms/all_reduce/two_shot.hpp"
#include "algorithms/common/kernel_variants.hpp"

namespace weft::detail {

template GpuKernel findReducingKernel<OneShotKernel>(DataType, int);
template GpuKernel findReducingKernel<TwoShotKernel>(DataType, int);
template GpuKernel findReducingKernel<BulkKernel>(DataType, int);

}  // namespace weft::detail
