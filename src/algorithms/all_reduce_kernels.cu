#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/packets.hpp"
#include "algorithms/device/gate.hpp"
#include "algorithms/kernel_parts.hpp"

namespace weft::detail {

namespace {

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kMaxPacketThreads)
    oneShotAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  PacketAllReduce<Math>(team, call, math).oneShot();
}

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kMaxPacketThreads)
    twoShotAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  PacketAllReduce<Math>(team, call, math).twoShot();
}

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kBulkThreads)
    bulkAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                  const __grid_constant__ Placement placement) {
  __shared__ PeerBuffers buffers;
  awaitEarlierKernel();
  const Math math(call.rule);
  BulkAllReduce<Math>(team, call, math).run(placement, buffers);
}

__global__ void gate(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  awaitPeersAtGate(team, call);
}

template <class Math>
const void* kernelOf(Algorithm algorithm) {
  if (algorithm == Algorithm::OneShot) return reinterpret_cast<const void*>(oneShotAllReduce<Math>);
  if (algorithm == Algorithm::TwoShot) return reinterpret_cast<const void*>(twoShotAllReduce<Math>);
  return reinterpret_cast<const void*>(bulkAllReduce<Math>);
}

}  // namespace

const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks) {
  return withMath(algorithm, type, usual, ranks,
                  [&](auto* math) { return kernelOf<std::remove_pointer_t<decltype(math)>>(algorithm); });
}

const void* findGateKernel() { return reinterpret_cast<const void*>(gate); }

}  // namespace weft::detail
