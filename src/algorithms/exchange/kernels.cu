#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/exchange/packet_exchange.hpp"

namespace weft::detail {

template GpuKernel findReducingKernel<PacketExchangeKernel>(DataType, int);
template GpuKernel findReducingKernel<BulkExchangeKernel>(DataType, int);
template GpuKernel findCopyingKernel<PacketExchangeKernel>();
template GpuKernel findCopyingKernel<BulkExchangeKernel>();

}  // namespace weft::detail
