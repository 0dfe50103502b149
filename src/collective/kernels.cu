#include "collective/kernels.hpp"
#include "collective/math/gpu_math.hpp"
#include "collective/protocol/bulk.hpp"
#include "collective/protocol/packets.hpp"

namespace weft::detail {

namespace {

/// The launch lets the GPU set this kernel up while the one before it in the stream winds down. It must not touch
/// memory before that one is over.
__device__ __forceinline__ void awaitEarlierKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class Math>
__global__ void __launch_bounds__(kMaxPacketThreads, 2)
    oneShotAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  PacketAllReduce<Math>(team, call, math).oneShot();
}

template <class Math>
__global__ void __launch_bounds__(kMaxPacketThreads, 2)
    twoShotAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team) {
  awaitEarlierKernel();
  const Math math(call.rule);
  PacketAllReduce<Math>(team, call, math).twoShot();
}

template <class Math>
__global__ void __launch_bounds__(kBulkThreads, 2)
    bulkAllReduce(const __grid_constant__ Call call, const __grid_constant__ TeamView team,
                  const __grid_constant__ Placement placement) {
  __shared__ PeerBuffers buffers;
  awaitEarlierKernel();
  const Math math(call.rule);
  BulkAllReduce<Math>(team, call, math).run(placement, buffers);
}

template <class Math>
const void* kernelOf(Algorithm algorithm) {
  if (algorithm == Algorithm::OneShot) return reinterpret_cast<const void*>(oneShotAllReduce<Math>);
  if (algorithm == Algorithm::TwoShot) return reinterpret_cast<const void*>(twoShotAllReduce<Math>);
  return reinterpret_cast<const void*>(bulkAllReduce<Math>);
}

/// The sums that models make get kernels of their own at the usual team sizes.
template <class Format>
const void* kernelFor(Algorithm algorithm, bool usual, int ranks) {
  if constexpr (std::is_same_v<Format, Float16> || std::is_same_v<Format, BFloat16> ||
                std::is_same_v<Format, Float32>) {
    if (algorithm == Algorithm::Bulk && ranks > 2 && ranks < 8) ranks = ranks <= 4 ? 4 : 8;
    if (usual && ranks == 2) return kernelOf<GpuMath<Format, 2>>(algorithm);
    if (usual && ranks == 4) return kernelOf<GpuMath<Format, 4>>(algorithm);
    if (usual && ranks == 8) return kernelOf<GpuMath<Format, 8>>(algorithm);
  }
  return kernelOf<GpuMath<Format, 0>>(algorithm);
}

}  // namespace

const void* findAllReduceKernel(Algorithm algorithm, DataType type, bool usual, int ranks) {
  return withFormat(type, [&](auto format) { return kernelFor<decltype(format)>(algorithm, usual, ranks); });
}

}  // namespace weft::detail
