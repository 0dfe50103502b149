#include <weft/device/kernel_file.hpp>

#include "platform/hip/calls.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

void* HipGpu::findStatusWord(const KernelFile& file, int device) {
  const SideScope scope(device);
  return file.findStatusWord();
}

/// HIP loads a file's kernels with its variables.
void HipGpu::loadKernelFile(const KernelFile& file, int device) { findStatusWord(file, device); }

}  // namespace weft::detail::hip
