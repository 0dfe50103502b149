#include <weft/device/target.hpp>

#include "support/gpu.hpp"
#include "support/large_kernel.hpp"

#if WEFT_COMPILES_KERNELS
#include <weft/cuda/runtime.hpp>
#endif

namespace weft::test::gpu {

#if WEFT_COMPILES_KERNELS
namespace {
__global__ void largeKernel() {}
}  // namespace
#endif

void runLargeKernel(Stream stream) {
#if WEFT_COMPILES_KERNELS
  int bytes = 64 << 10;  // On AMD's GPUs.
#if !WEFT_FOR_AMD
  cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current());
  cudaFuncSetAttribute(largeKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
#endif
  largeKernel<<<256, 64, bytes, stream>>>();
#endif
  synchronize(stream);
}

}  // namespace weft::test::gpu
