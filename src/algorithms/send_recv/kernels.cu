#include "algorithms/common/kernel_variants.hpp"
#include "algorithms/common/row_copy.hpp"
#include "algorithms/send_recv/transfers.hpp"

namespace weft::detail {

template GpuKernel findCopyingKernel<TransferKernel<FewTransfers, false>>();
template GpuKernel findCopyingKernel<TransferKernel<FewTransfers, true>>();
template GpuKernel findCopyingKernel<TransferKernel<TransferTable, false>>();
template GpuKernel findCopyingKernel<BriefTransferKernel>();
template GpuKernel findCopyingKernel<UploadKernel>();
template GpuKernel findCopyingKernel<Rows>();

}  // namespace weft::detail
