#include "algorithms/kernels.hpp"

namespace weft::detail {

const void* findAllReduceKernel(Algorithm /*algorithm*/, DataType /*type*/, bool /*usual*/, int /*ranks*/) {
  return nullptr;
}
const void* findReducingKernel(Algorithm /*algorithm*/, DataType /*type*/, bool /*usual*/, int /*ranks*/) {
  return nullptr;
}
const void* findCopyingKernel(Algorithm /*algorithm*/) { return nullptr; }
const void* findTransferKernel(bool /*combines*/) { return nullptr; }
const void* findBriefTransferKernel() { return nullptr; }
const void* findTableTransferKernel() { return nullptr; }
const void* findUploadKernel() { return nullptr; }
const void* findRowKernel() { return nullptr; }
const void* findGateKernel() { return nullptr; }

}  // namespace weft::detail
