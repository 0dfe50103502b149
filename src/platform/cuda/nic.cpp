// What a NIC needs of a GPU.

#include <fcntl.h>

#include <weft/device/target.hpp>

#include "base/file.hpp"
#include "base/pages.hpp"
#include "base/per_process.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"

namespace weft::detail::cuda {

namespace {

/// Several doorbells share a page, which can be registered only once.
struct RegisterPages {
  std::mutex mutex;
  std::map<char*, size_t> users;
};

}  // namespace

void CudaGpu::prepareForNic(const void* pointer, int device) {
  const SideScope scope(device);
  const unsigned on = 1;
  // Virtual-memory mappings refuse it, and their owner sets it for the whole context if it needs that.
  driver().cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, devicePointer(pointer));
}

File CudaGpu::exportDmaBuf(std::span<char> pages, int device) {
  const SideScope scope(device);
  const ReservedStandardDescriptors reserved;
  int descriptor = -1;
  if (attributeOf(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, device) == 0 ||
      driver().cuMemGetHandleForAddressRange(&descriptor, devicePointer(pages.data()), pages.size(),
                                             CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) != CUDA_SUCCESS) {
    return {};
  }
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return File(descriptor);
}

void CudaGpu::flushNicWrites(int device) {
  const int order = attributeOf(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, device);
  const int means = attributeOf(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, device);
  if (order >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER || (means & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) == 0) {
    return;
  }
  const SideScope scope(device);
  check(driver().cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                            CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
        "flush a NIC's writes to a GPU");
}

std::shared_ptr<void> CudaGpu::mapRegister(void* word, int device) {
  char* page = static_cast<char*>(word) - addressOf(word) % pageBytes();
  auto& pages = perProcess<RegisterPages>();
  const SideScope scope(device);
  std::unique_lock lock(pages.mutex);
  const auto tryRegister = [&](unsigned kind) {
    const unsigned flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP | kind;
    return driver().cuMemHostRegister(page, pageBytes(), flags) == CUDA_SUCCESS;
  };
  // A virtual NIC's register can be ordinary memory.
  if (!pages.users.contains(page) && !tryRegister(CU_MEMHOSTREGISTER_IOMEMORY) && !tryRegister(0)) return nullptr;
  ++pages.users[page];
  lock.unlock();

  std::shared_ptr<void> use(page, [&pages, device](char* used) {
    const std::scoped_lock releasing(pages.mutex);
    if (--pages.users[used] > 0) return;
    pages.users.erase(used);
    releaseOn(device, [used] { driver().cuMemHostUnregister(used); });
  });
  CUdeviceptr mapped = 0;
  if (driver().cuMemHostGetDevicePointer(&mapped, page, 0) != CUDA_SUCCESS) return nullptr;
  return {std::move(use), hostPointer(mapped) + addressOf(word) % pageBytes()};
}

}  // namespace weft::detail::cuda
