#include <weft/cuda/runtime.hpp>
#include <weft/device/atomic.hpp>
#include <weft/device/copy.hpp>

#include "platform/queue_kernels.hpp"

namespace weft::detail {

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

#if WEFT_FOR_AMD
/// It needs no limit of its own, since the kernel that raises the word has one.
__global__ void hold(const uint64_t* word, uint64_t value) {
  while (loadAcquire(word) < value) continue;
}
#else
__global__ void shortCopy(Copy only) { weft::copy<8>(only.to, only.from, only.bytes, threadIdx.x, blockDim.x); }
#endif

}  // namespace

const void* gatherKernel() { return reinterpret_cast<const void*>(gather); }

const void* updateKernel() { return reinterpret_cast<const void*>(update); }

const void* storeKernel() { return reinterpret_cast<const void*>(store); }

#if WEFT_FOR_AMD
const void* holdKernel() { return reinterpret_cast<const void*>(hold); }
#else
const void* shortCopyKernel() { return reinterpret_cast<const void*>(shortCopy); }
#endif

}  // namespace weft::detail
