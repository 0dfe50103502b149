#include "algorithms/exchange/bulk_exchange.hpp"
#include "algorithms/exchange/packet_exchange.hpp"
#include "algorithms/hierarchical/rows.hpp"
#include "algorithms/kernel_parts.hpp"
#include "algorithms/send_recv/transfers.hpp"

namespace weft::detail {

namespace {

template <class Math>
__device__ __forceinline__ Math mathOf(const Call& call) {
  if constexpr (Math::kReduces) {
    return Math(call.rule);
  } else {
    return {};
  }
}

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kMaxPacketThreads)
    packetExchange(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                   const __grid_constant__ Exchange parts) {
  awaitEarlierKernel();
  const Math math = mathOf<Math>(call);
  PacketExchange<Math>(team, call, parts, math).run();
}

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    bulkExchange(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                 const __grid_constant__ Exchange parts, const __grid_constant__ Placement placement) {
  __shared__ PeerBuffers buffers;
  awaitEarlierKernel();
  const Math math = mathOf<Math>(call);
  BulkExchange<Math>(team, call, parts, math).run(placement, buffers);
}

template <class Format>
__device__ WEFT_NO_INLINE void reducePair(Rule rule, Move move, const char* addend) {
  GpuMath<Format, 0>(rule).reducePair(move, addend);
}

/// One kernel serves all types, since the network is what bounds it.
template <bool kCombines>
struct TransferHost {
  static constexpr bool kSingleCopy = false;

  __device__ void networkProxy() const {}
  __device__ void combine(Move move, const char* addend) const {
    if constexpr (kCombines) withFormat(type, [&](auto format) { reducePair<decltype(format)>(rule, move, addend); });
  }

  DataType type;
  Rule rule;
};

template <class Work, bool kCombines>
__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    transfer(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
             const __grid_constant__ Work work) {
  __shared__ Pass pass;
  awaitEarlierKernel();
  TransferRun(team, call, work, pass, TransferHost<kCombines>{work.type, call.rule}).run();
}

__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    briefTransfer(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                  const __grid_constant__ BriefTransfers work) {
  awaitEarlierKernel();
  runBriefTransfers(team, call, work);
}

__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    tableUpload(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                const __grid_constant__ Upload upload) {
  awaitEarlierKernel();
  storeUpload(team, call, upload);
}

__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    rowCopy(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
            const __grid_constant__ Rows rows) {
  awaitEarlierKernel();
  copyRows(team, call, rows);
}

template <class Kernel>
const void* erased(Kernel* kernel) {
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace

const void* findReducingKernel(Algorithm algorithm, DataType type, bool usual, int ranks) {
  if (algorithm != Algorithm::Bulk) {
    return withFormat(type, [](auto format) { return erased(packetExchange<GpuMath<decltype(format), 0>>); });
  }
  return withMath(algorithm, type, usual, ranks,
                  [](auto* math) { return erased(bulkExchange<std::remove_pointer_t<decltype(math)>>); });
}

const void* findCopyingKernel(Algorithm algorithm) {
  return algorithm == Algorithm::Bulk ? erased(bulkExchange<NoMath>) : erased(packetExchange<NoMath>);
}

const void* findTransferKernel(bool combines) {
  return combines ? erased(transfer<Transfers, true>) : erased(transfer<Transfers, false>);
}

const void* findTableTransferKernel() { return erased(transfer<TransferTable, false>); }

const void* findUploadKernel() { return erased(tableUpload); }

const void* findBriefTransferKernel() { return erased(briefTransfer); }

const void* findRowKernel() { return erased(rowCopy); }

}  // namespace weft::detail
