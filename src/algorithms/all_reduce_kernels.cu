#include "algorithms/all_reduce/bulk.hpp"
#include "algorithms/all_reduce/one_shot.hpp"
#include "algorithms/all_reduce/two_shot.hpp"
#include "algorithms/device/gate.hpp"
#include "algorithms/kernel_parts.hpp"

namespace weft::detail {

namespace {

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kMaxPacketThreads)
    oneShotKernel(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  oneShotAllReduce(team, call, math);
}

template <class Math>
__global__ void WEFT_TWO_BLOCKS_OF(kMaxPacketThreads)
    twoShotKernel(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  twoShotAllReduce(team, call, math);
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
  if (algorithm == Algorithm::OneShot) return reinterpret_cast<const void*>(oneShotKernel<Math>);
  if (algorithm == Algorithm::TwoShot) return reinterpret_cast<const void*>(twoShotKernel<Math>);
  return reinterpret_cast<const void*>(bulkAllReduce<Math>);
}

}  // namespace

const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks) {
  return withMath(algorithm, type, usual, ranks,
                  [&](auto* math) { return kernelOf<std::remove_pointer_t<decltype(math)>>(algorithm); });
}

const void* findGateKernel() { return reinterpret_cast<const void*>(gate); }

}  // namespace weft::detail
