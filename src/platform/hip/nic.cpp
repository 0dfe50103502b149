// What a NIC needs of a GPU.

#include <atomic>

#include "base/errors.hpp"
#include "platform/hip/calls.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

// HIP 5.2 has no such setting.
void HipGpu::prepareForNic(const void* /*pointer*/, int /*device*/) {}

// Nor can it export a dma-buf, so a NIC needs the driver's peer memory.
File HipGpu::exportDmaBuf(std::span<char> /*pages*/, int /*device*/) { return {}; }

// Writes from the bus wait in the GPU's host data path until its register is set.
void HipGpu::flushNicWrites(int device) {
  hipDeviceProp_t facts{};
  check(hipGetDeviceProperties(&facts, device), "read a GPU's properties");
  volatile unsigned* flush = facts.hdpMemFlushCntl;
  if (flush == nullptr) throwInvalid("GPU {} cannot flush a NIC's writes; set WEFT_IB_GPU_DIRECT=off", device);
  *flush = 1;
  [[maybe_unused]] const unsigned arrived = *flush;  // A read does not overtake the write.
}

// HIP 5.2 does not support `hipHostRegisterIoMemory`, so the host rings the doorbells.
std::shared_ptr<void> HipGpu::mapRegister(void* /*word*/, int /*device*/) { return nullptr; }

}  // namespace weft::detail::hip
