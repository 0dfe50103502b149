#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/common/row_copy.hpp"
#include "algorithms/send_recv/transfers.hpp"

namespace weft::detail {

template GpuKernel findCopyingKernel<TransferKernel<FewTransfers, false>>();
template GpuKernel findCopyingKernel<TransferKernel<FewTransfers, true>>();
template GpuKernel findCopyingKernel<TransferKernel<TransferTable, true>>();
template GpuKernel findCopyingKernel<BriefTransferKernel>();
template GpuKernel findCopyingKernel<UploadKernel>();
template GpuKernel findCopyingKernel<Rows>();
template GpuKernel findCopyingKernel<PairReductions>();

}  // namespace weft::detail
