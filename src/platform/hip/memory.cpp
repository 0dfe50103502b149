#include <bit>

#include "base/errors.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/hip/calls.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

PointerInfo HipGpu::describe(const void* pointer) {
  void* address = const_cast<void*>(pointer);
  hipPointerAttribute_t attributes{};
  if (!succeeded(hipPointerGetAttributes(&attributes, pointer)) || attributes.devicePointer == nullptr) return {};
  unsigned type = 0;
  check(hipPointerGetAttribute(&type, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, address), "tell the kind of a memory");
  const MemoryKind unmanaged = type == hipMemoryTypeHost ? MemoryKind::Pinned : MemoryKind::Gpu;

  PointerInfo info{attributes.isManaged != 0 ? MemoryKind::Managed : unmanaged, attributes.device};
  void* base = nullptr;
  check(hipMemGetAddressRange(&base, &info.bytes, attributes.devicePointer), "find the extent of an allocation");
  // Pinned memory can have another address on the GPU.
  info.base = static_cast<char*>(address) - (static_cast<char*>(attributes.devicePointer) - static_cast<char*>(base));
  check(hipPointerGetAttribute(&info.allocationId, HIP_POINTER_ATTRIBUTE_BUFFER_ID, address), "identify an allocation");
  return info;
}

void HipGpu::pin(void* memory, size_t bytes, int device) {
  const SideScope scope(device);
  check(hipHostRegister(memory, bytes, hipHostRegisterPortable | hipHostRegisterMapped), "pin host memory");
  void* onGpu = nullptr;
  check(hipHostGetDevicePointer(&onGpu, memory, 0), "find pinned memory on a GPU");
  if (onGpu != memory) throwInvalid("GPU {} cannot reach pinned host memory at the host's own address", device);
}

std::optional<IpcHandle> HipGpu::exportAllocation(void* base, int device) {
  const SideScope scope(device);
  hipIpcMemHandle_t handle{};
  if (!succeeded(hipIpcGetMemHandle(&handle, base))) return std::nullopt;
  return std::bit_cast<IpcHandle>(handle);
}

std::shared_ptr<char> HipGpu::mapAllocation(const IpcHandle& handle, int device) {
  const SideScope scope(device);
  void* base = nullptr;
  check(hipIpcOpenMemHandle(&base, std::bit_cast<hipIpcMemHandle_t>(handle), hipIpcMemLazyEnablePeerAccess),
        "map another process's GPU memory");
  return {static_cast<char*>(base), [device](char* mapped) {
            if (!GpuQueue::mayUnmap()) return;
            releaseOn(device, [mapped] { return hipIpcCloseMemHandle(mapped); });
          }};
}

void HipGpu::grantAccess(const void* pointer, size_t /*bytes*/, int device) {
  const SideScope scope(device);
  const int owner = describe(pointer).device;
  if (owner == device || owner < 0) return;

  if (!hasPeerAccess(device, owner)) throwInvalid("GPU {} has no peer access to the memory of GPU {}", device, owner);
  const hipError_t result = hipDeviceEnablePeerAccess(owner, 0);
  if (!succeeded(result) && result != hipErrorPeerAccessAlreadyEnabled) check(result, "enable peer access");
}

}  // namespace weft::detail::hip
