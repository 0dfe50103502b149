#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <map>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/key.hpp"
#include "base/per_process.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/hip/hip_gpu.hpp"

namespace weft::detail::hip {

// Kernels poll Weft's memory while peers write it, which on AMD's GPUs takes fine-grained memory. HIP 5.2's
// virtual-memory calls cannot ask for that. So a piece is an ordinary allocation, and its file holds a `IpcRecord` for
// it.

namespace {

/// The driver shares whole blocks of this size, and would cut smaller allocations from one.
constexpr size_t kGranuleBytes = 2 << 20;

struct IpcRecord {
  Token id;
  IpcHandle handle;
};

/// A process can open neither its own handles, nor another's twice.
struct KnownPieces {
  struct Entry {
    std::weak_ptr<char> memory;
    std::shared_ptr<char> untilMapped;
  };

  std::mutex mutex;
  std::map<Token, Entry> byId;
};

File fileOf(const IpcRecord& record) {
  const ReservedStandardDescriptors reserved;
  File file(checkSystem(memfd_create("weft", MFD_CLOEXEC), "make GPU memory shareable"));
  checkSystem(write(file.get(), &record, sizeof record), "make GPU memory shareable");
  return file;
}

IpcRecord recordIn(const File& file) {
  IpcRecord record{};
  if (pread(file.get(), &record, sizeof record, 0) != sizeof record) throwInvalid("this is no memory of an AMD GPU");
  return record;
}

}  // namespace

Piece HipGpu::allocate(int device, size_t bytes) {
  const SideScope scope(device);
  const size_t rounded = roundUp(bytes, kGranuleBytes);
  void* base = nullptr;
  check(hipExtMallocWithFlags(&base, rounded, hipDeviceMallocFinegrained),
        text("allocate {} fine-grained bytes on GPU {}", bytes, device).c_str());
  const std::shared_ptr<char> memory(static_cast<char*>(base), [device](char* allocated) {
    if (!GpuQueue::mayUnmap()) return;
    releaseOn(device, [allocated] { return hipFree(allocated); });
  });

  const std::optional<IpcHandle> handle = exportAllocation(base, device);
  if (!handle) throwInvalid("HIP cannot share the memory of GPU {} between processes", device);
  const IpcRecord record{makeRandom<Token>(), *handle};
  Piece piece{fileOf(record), rounded};

  auto& known = perProcess<KnownPieces>();
  const std::scoped_lock lock(known.mutex);
  known.byId[record.id] = {memory, memory};
  return piece;
}

Pieces HipGpu::exportPieces(const void* /*pointer*/, size_t /*bytes*/, int /*device*/) { return {}; }

std::shared_ptr<char> HipGpu::mapPieces(std::span<const Piece> pieces, int device) {
  if (pieces.size() != 1) throwInvalid("shared memory of an AMD GPU comes in one piece, not {}", pieces.size());
  const IpcRecord record = recordIn(pieces.front().file);

  auto& known = perProcess<KnownPieces>();
  std::unique_lock lock(known.mutex);
  std::erase_if(known.byId, [](const auto& each) { return each.second.memory.expired(); });
  KnownPieces::Entry& entry = known.byId[record.id];
  std::shared_ptr<char> memory = entry.memory.lock();
  if (!memory) memory = mapAllocation(record.handle, device);
  entry = {memory, nullptr};
  lock.unlock();

  if (describe(memory.get()).bytes < pieces.front().bytes) throwInvalid("GPU memory is smaller than its owner said");
  grantAccess(memory.get(), pieces.front().bytes, device);
  return memory;
}

// An allocation cannot be given the addresses of an earlier one.
void HipGpu::unmapPiece(std::span<char> /*addresses*/, int /*device*/) { throwInvalid("HIP cannot remap memory"); }

void HipGpu::remapPiece(char* /*base*/, const Piece& /*piece*/, int /*device*/) {
  throwInvalid("HIP cannot remap memory");
}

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
  if (onGpu == memory) return;
  unpin(memory, device);
  throwInvalid("GPU {} cannot reach pinned host memory at the host's own address", device);
}

void HipGpu::unpin(void* memory, int device) noexcept {
  releaseOn(device, [memory] { return hipHostUnregister(memory); });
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

// What a NIC needs of a GPU.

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
