#include <stdexcept>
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
#if WEFT_FOR_AMD
  largeKernel<<<256, 64, 64 << 10, stream>>>();
#else
  int bytes = 0;
  int hasClusters = 0;
  cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, current());
  cudaDeviceGetAttribute(&hasClusters, cudaDevAttrClusterLaunch, current());
  cudaFuncSetAttribute(largeKernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {8, 1, 1};
  const cudaLaunchConfig_t config{256, 64, static_cast<size_t>(bytes), stream, &cluster, hasClusters != 0 ? 1U : 0U};
  if (cudaLaunchKernelEx(&config, largeKernel) != cudaSuccess) throw std::runtime_error("no large kernel was launched");
#endif
#endif
  synchronize(stream);
}

}  // namespace weft::test::gpu
