#include "team/executor/loaded_kernels.hpp"

#include "algorithms/kernels.hpp"

namespace weft::detail {

LoadedKernels::LoadedKernels(int device, int islandRanks, bool hasNetworkProxy) {
  for (const int ranks : kSizesWithOwnKernels) load(device, ranks, true);
  load(device, islandRanks, hasNetworkProxy);
}

void LoadedKernels::load(int device, int islandRanks, bool hasNetworkProxy) {
  const auto load = [device](const void* kernel) { return requireGpu().loadKernel(kernel, device); };
  for (const Algorithm algorithm : {Algorithm::OneShot, Algorithm::TwoShot, Algorithm::Bulk}) {
    const auto index = static_cast<size_t>(algorithm);
    const bool exchanges = algorithm != Algorithm::TwoShot;
    if (exchanges) copying_[index] = load(findCopyingKernel(algorithm));
    for (int type = 0; type < kDataTypeCount; ++type) {
      for (const int usual : {0, 1}) {
        allReduce_[index][type][usual] =
            load(findAllReduceKernel(algorithm, static_cast<DataType>(type), usual != 0, islandRanks));
        if (!exchanges) continue;
        reducing_[index][type][usual] =
            load(findReducingKernel(algorithm, static_cast<DataType>(type), usual != 0, islandRanks));
      }
    }
  }
  transfers_ = {load(findTransferKernel(false)), load(findTransferKernel(hasNetworkProxy))};
  briefTransfers_ = load(findBriefTransferKernel());
  table_ = load(findTableTransferKernel());
  upload_ = load(findUploadKernel());
  rows_ = load(findRowKernel());
  gate_ = load(findGateKernel());
}

const Gpu::Kernel& LoadedKernels::find(const Executor::Request& request) const {
  if (request.rows != nullptr) return rows_;
  if (request.upload != nullptr) return upload_;
  if (request.table != nullptr) return table_;
  if (request.briefTransfers != nullptr) return briefTransfers_;
  if (request.transfers != nullptr) return transfers_[request.combines ? 1 : 0];
  const auto algorithm = static_cast<size_t>(request.plan.algorithm);
  const auto type = static_cast<size_t>(request.type);
  if (request.exchange == nullptr)
    return allReduce_[algorithm][type][isUsualCall(request.call, request.plan.algorithm) ? 1 : 0];
  return request.exchange->reduces ? reducing_[algorithm][type][isUsualRule(request.call.rule) ? 1 : 0]
                                   : copying_[algorithm];
}

}  // namespace weft::detail
