#include <weft/device/atomic.hpp>
#include <weft/device/copy.hpp>

#include "platform/cuda/queue_kernels.hpp"

namespace weft::detail::cuda {

namespace {

__global__ void gather(const __grid_constant__ CopyTable table) {
  const Copy& own = table.copies[blockIdx.x / table.blocksPerCopy];
  const uint32_t lane = blockIdx.x % table.blocksPerCopy * blockDim.x + threadIdx.x;
  weft::copy(own.to, own.from, own.bytes, lane, table.blocksPerCopy * blockDim.x);
}

__global__ void update(WordUpdate asked, uint64_t* result) {
  __threadfence_system();  // Whoever sees the new value sees the copies before it.
  *result = asked.apply();
}

__global__ void store(uint64_t* word, uint64_t value) { storeRelease(word, value); }

}  // namespace

const void* gatherKernel() { return reinterpret_cast<const void*>(gather); }

const void* updateKernel() { return reinterpret_cast<const void*>(update); }

const void* storeKernel() { return reinterpret_cast<const void*>(store); }

}  // namespace weft::detail::cuda
