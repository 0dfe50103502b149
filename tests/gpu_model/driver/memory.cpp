// The four kinds of GPU memory, pinned host memory, and what the driver says of a pointer.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "gpu_model/driver/address_space.hpp"

namespace gpu_model {

namespace {

using Kind = Range::Kind;

AddressSpace& space() { return AddressSpace::get(); }

/// An entry for each reference that has yet to be released.
std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<PhysicalMemory>>& handles() {
  static auto& all = *new std::multimap<CUmemGenericAllocationHandle, std::shared_ptr<PhysicalMemory>>;
  return all;
}

CUmemGenericAllocationHandle retain(const std::shared_ptr<PhysicalMemory>& memory) {
  return handles().emplace(addressOf(memory.get()), memory)->first;
}

auto entryOf(CUmemGenericAllocationHandle handle) {
  const auto found = handles().find(handle);
  require(found != handles().end());
  return found;
}

int gpuAt(const CUmemLocation& location) {
  require(location.type == CU_MEM_LOCATION_TYPE_DEVICE);
  return Machine::get().contextOf(location.id).gpu;
}

/// The GPU that `access` names, which must have peer access to `owner`.
int userIn(const CUmemAccessDesc& access, int owner) {
  const int user = gpuAt(access.location);
  require(access.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CUDA_ERROR_NOT_SUPPORTED);
  require(Machine::get().hasPeerAccess(user, owner), CUDA_ERROR_INVALID_DEVICE);
  return user;
}

Range& rangeAt(CUdeviceptr address, Kind kind) {
  Range* range = space().find(pointerOf(address));
  require(range != nullptr && range->kind == kind);
  return *range;
}

char* reserve(void* address, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address != nullptr ? MAP_FIXED : 0);
  void* base = mmap(address, bytes, PROT_NONE, flags, -1, 0);
  require(base != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<char*>(base);
}

CUdeviceptr allocate(Kind kind, size_t bytes) {
  const int gpu = currentContext().gpu;
  const auto memory = std::make_shared<PhysicalMemory>(gpu, bytes, false);
  return addressOf(space().add({kind, memory->map(nullptr, bytes, gpu), bytes, memory}).base);
}

void release(CUdeviceptr address, Kind kind) {
  const Range range = space().take(pointerOf(address), kind);
  munmap(range.base, range.bytes);
}

struct IpcHandle {
  pid_t process;
  int descriptor;
};

/// A pool's handle is its GPU's context.
Context* poolOf(const Range* range) {
  if (range == nullptr || range->kind != Kind::Pooled) return nullptr;
  return &Machine::get().contextOf(Machine::get().deviceOf(range->memory->gpu()));
}

template <class T>
void put(void* to, T value) {
  *static_cast<T*>(to) = value;
}

void describe(CUpointer_attribute attribute, void* to, const char* pointer) {
  const Range* range = space().find(pointer);
  const bool isOnGpu = range != nullptr && range->memory;
  std::pair<char*, size_t> extent = space().reservationAround(pointer);
  if (range != nullptr && range->kind != Kind::Mapped) extent = {range->base, range->bytes};
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put<unsigned>(to, range == nullptr ? 0 : isOnGpu ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put<unsigned>(to, 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put<int>(to, isOnGpu ? Machine::get().deviceOf(range->memory->gpu()) : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return put(to, addressOf(extent.first));
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return put(to, extent.second);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
      return put(to, range != nullptr ? range->id : 0);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(to, poolOf(range));
    default:
      throw Refusal{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace

}  // namespace gpu_model

using namespace gpu_model;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuMemGetAllocationGranularity(size_t* granule, const CUmemAllocationProp* /*wanted*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  return call([&] { *granule = kGranule; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* wanted,
                     unsigned long long flags) {
  return call([&] {
    require(bytes > 0 && bytes % kGranule == 0 && flags == 0 && wanted->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    const bool isExportable = wanted->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    *handle = retain(std::make_shared<PhysicalMemory>(gpuAt(wanted->location), bytes, isExportable));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return call([&] { handles().erase(entryOf(handle)); });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* pointer) {
  return call([&] { *handle = retain(rangeAt(addressOf(pointer), Kind::Mapped).memory); });
}

CUresult cuMemExportToShareableHandle(void* descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long /*flags*/) {
  return call([&] {
    const PhysicalMemory& memory = *entryOf(handle)->second;
    require(memory.isExportable() && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    put(descriptor, dup(memory.descriptor()));
  });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* descriptor,
                                        CUmemAllocationHandleType type) {
  return call([&] {
    require(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    *handle =
        retain(std::make_shared<PhysicalMemory>(fcntl(static_cast<int>(addressOf(descriptor)), F_DUPFD_CLOEXEC, 3)));
  });
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*hint*/,
                             unsigned long long /*flags*/) {
  return call([&] {
    require(bytes > 0 && bytes % kGranule == 0);
    char* wide = reserve(nullptr, bytes + kGranule);
    const size_t skipped = -addressOf(wide) % kGranule;
    munmap(wide, skipped);
    munmap(wide + skipped + bytes, kGranule - skipped);
    space().reservations[wide + skipped] = bytes;
    *address = addressOf(wide + skipped);
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return call([&] {
    require(space().reservationAround(pointerOf(address)) == std::pair(pointerOf(address), bytes));
    for (size_t at = 0; at < bytes; at += kGranule) require(space().find(pointerOf(address + at)) == nullptr);
    space().reservations.erase(pointerOf(address));
    munmap(pointerOf(address), bytes);
  });
}

// The addresses stay protected until a GPU is granted them.
CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return call([&] {
    const std::shared_ptr<PhysicalMemory>& memory = entryOf(handle)->second;
    const auto [base, reserved] = space().reservationAround(pointerOf(address));
    require(offset == 0 && address % kGranule == 0 && bytes % kGranule == 0 && bytes <= memory->bytes());
    require(reserved > 0 && pointerOf(address + bytes) <= base + reserved);
    space().add({Kind::Mapped, pointerOf(address), bytes, memory});
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return call([&] {
    require(rangeAt(address, Kind::Mapped).bytes == bytes);
    reserve(space().take(pointerOf(address), Kind::Mapped).base, bytes);
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* accesses, size_t count) {
  return call([&] {
    for (CUdeviceptr at = address; at < address + bytes;) {
      Range& range = rangeAt(at, Kind::Mapped);
      require(addressOf(range.base) == at && addressOf(range.end()) <= address + bytes);
      for (size_t index = 0; index < count; ++index) {
        const int user = userIn(accesses[index], range.memory->gpu());
        if (range.users.empty()) range.memory->map(range.base, range.bytes, user);
        range.users.insert(user);
      }
      at += range.bytes;
    }
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  return call([&] {
    const bool isGranted = rangeAt(address, Kind::Mapped).users.contains(gpuAt(*location));
    *flags = isGranted ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return call([&] {
    const Range* range = space().find(pointerOf(address));
    require(range != nullptr, CUDA_ERROR_NOT_FOUND);
    *base = addressOf(range->base);
    *bytes = range->bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call([&] { *address = allocate(Kind::Allocated, bytes); });
}

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return call([&] {
    const IpcHandle made{getpid(), rangeAt(address, Kind::Allocated).memory->descriptor()};
    std::memcpy(handle->reserved, &made, sizeof made);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return call([&] {
    IpcHandle given{};
    std::memcpy(&given, handle.reserved, sizeof given);
    require(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    require(given.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
    const int user = currentContext().gpu;
    const std::string path = "/proc/" + std::to_string(given.process) + "/fd/" + std::to_string(given.descriptor);
    const auto memory = std::make_shared<PhysicalMemory>(open(path.c_str(), O_RDWR | O_CLOEXEC));
    require(Machine::get().hasPeerAccess(user, memory->gpu()), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    char* base = memory->map(nullptr, memory->bytes(), user);
    *address = addressOf(space().add({Kind::Opened, base, memory->bytes(), memory, {user}}).base);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return call([&] { release(address, Kind::Opened); });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream /*stream*/) {
  return call([&] { *address = allocate(Kind::Pooled, bytes); });
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* accesses, size_t count) {
  return call([&] {
    require(pool != nullptr);
    Context& owner = *reinterpret_cast<Context*>(pool);
    for (size_t index = 0; index < count; ++index) owner.poolUsers.insert(userIn(accesses[index], owner.gpu));
  });
}

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return call([&] {
    currentContext();
    // Without both, other contexts could not reach it.
    require(flags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_ERROR_NOT_SUPPORTED);
    require(bytes <= 16 << 20 || std::getenv("GPU_MODEL_PINS_LITTLE") == nullptr, CUDA_ERROR_OUT_OF_MEMORY);
    space().add({Kind::Pinned, static_cast<char*>(pointer), bytes}, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call([&] { space().take(pointer, Kind::Pinned); });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned /*flags*/) {
  return call([&] {
    rangeAt(addressOf(pointer), Kind::Pinned);
    *address = addressOf(pointer);
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  return call([&] {
    for (unsigned index = 0; index < count; ++index) describe(attributes[index], values[index], pointerOf(address));
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
