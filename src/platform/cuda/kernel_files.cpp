#include <weft/device/kernel_file.hpp>

#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail::cuda {

void* CudaGpu::findStatusWord(const KernelFile& file, int device) {
  const SideScope scope(device);
  return file.findStatusWord();
}

void CudaGpu::loadKernelFile([[maybe_unused]] const KernelFile& file, [[maybe_unused]] int device) {
#if CUDA_VERSION >= 12040
  const Driver& calls = driver();
  if (calls.loadFunction == nullptr) return;
  const SideScope scope(device);
  auto* const known = static_cast<CUfunction>(file.findKernel());
  CUmodule module = nullptr;
  unsigned count = 0;
  // What fails here is left to the kernel's launch, which may never come.
  if (known == nullptr || calls.moduleOfFunction(&module, known) != CUDA_SUCCESS) return;
  if (calls.countFunctions(&count, module) != CUDA_SUCCESS) return;
  std::vector<CUfunction> kernels(count);
  if (calls.listFunctions(kernels.data(), count, module) != CUDA_SUCCESS) return;
  for (CUfunction kernel : kernels) calls.loadFunction(kernel);
#endif
}

}  // namespace weft::detail::cuda
