#include <atomic>
#include <bit>
#include <weft/device/kernel_file.hpp>

#include "base/errors.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail {

namespace cuda {

int CudaGpu::deviceCount() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

std::optional<int> CudaGpu::chosenDevice() {
  CUdevice device = 0;
  return driver().cuCtxGetDevice(&device) == CUDA_SUCCESS ? std::optional(device) : std::nullopt;
}

void CudaGpu::makeCurrent(int device) { check(driver().cuCtxSetCurrent(primaryContext(device)), "switch to a GPU"); }

// These calls need no context, which would cost memory on a GPU that is only asked about.
GpuProperties CudaGpu::properties(int device) {
  std::array<char, 256> name{};
  std::array<char, 32> bus{};
  CUuuid uuid{};
  const int multiprocessors = attributeOf(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
  int mps = 0;
  const bool knowsMps = driver().cuDeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, device) == CUDA_SUCCESS;
  check(driver().cuDeviceGetName(name.data(), static_cast<int>(name.size()), device), "read a GPU's name");
  // Only the second form tells the instances of MIG apart.
  check(driver().cuDeviceGetUuid_v2(&uuid, device), "read a GPU's id");
  check(driver().cuDeviceGetPCIBusId(bus.data(), static_cast<int>(bus.size()), device), "read a GPU's PCI address");
  return {name.data(), std::bit_cast<GpuUuid>(uuid), multiprocessors, knowsMps ? std::optional(mps != 0) : std::nullopt,
          lowerCase(bus.data())};
}

bool CudaGpu::hasPeerAccess(int device, int owner) {
  int possible = 0;
  check(driver().cuDeviceCanAccessPeer(&possible, device, owner), "ask about peer access");
  return possible != 0;
}

// The driver does not name the kind of link, but only NVLink carries all atomics between GPUs.
bool CudaGpu::hasDirectLink(int device, int other) {
  int hasAtomics = 0;
  check(driver().cuDeviceGetP2PAttribute(&hasAtomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device, other),
        "ask about the link between two GPUs");
  return hasAtomics != 0;
}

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

}  // namespace cuda

Gpu* findGpu() {
  static Gpu* const gpu = cuda::driver().problem.empty() ? new cuda::CudaGpu : nullptr;
  return gpu;
}

Gpu* findStartedGpu() {
  static std::atomic<bool> started;  // Only saves asking again; it orders nothing.
  if (!started.load(std::memory_order_relaxed)) {
    if (!cuda::driverStarted()) return nullptr;
    started.store(true, std::memory_order_relaxed);
  }
  return findGpu();
}

Gpu& requireGpu() {
  Gpu* gpu = findGpu();
  if (gpu == nullptr) throwInvalid("there is no GPU to use: {}", cuda::driver().problem);
  return *gpu;
}

}  // namespace weft::detail
