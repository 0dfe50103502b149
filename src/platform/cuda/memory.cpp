#include <fcntl.h>

#include <bit>
#include <map>
#include <weft/device/target.hpp>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/pages.hpp"
#include "base/per_process.hpp"
#include "platform/cuda/cuda_gpu.hpp"
#include "platform/cuda/driver.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail::cuda {

namespace {

constexpr auto kFileHandle = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// A reference to physical memory. Mappings and exported files hold their own.
class PhysicalMemory {
 public:
  explicit PhysicalMemory(CUmemGenericAllocationHandle handle) : handle_(handle) {}
  ~PhysicalMemory() { driver().cuMemRelease(handle_); }
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;

  CUmemGenericAllocationHandle get() const { return handle_; }

  CUresult exportTo(File& file) const {
    const ReservedStandardDescriptors reserved;
    int descriptor = -1;
    const CUresult result = driver().cuMemExportToShareableHandle(&descriptor, handle_, kFileHandle, 0);
    if (result == CUDA_SUCCESS) {
      fcntl(descriptor, F_SETFD, FD_CLOEXEC);
      file = File(descriptor);
    }
    return result;
  }

 private:
  CUmemGenericAllocationHandle handle_;
};

void mapPiece(CUdeviceptr start, const Piece& piece) {
  CUmemGenericAllocationHandle handle = 0;
  check(driver().cuMemImportFromShareableHandle(&handle, hostPointer(piece.file.get()), kFileHandle),
        "open GPU memory");
  const PhysicalMemory memory(handle);
  check(driver().cuMemMap(start, piece.bytes, 0, memory.get(), 0), "map GPU memory");
}

/// A range of addresses, and the pieces mapped into it.
class Reservation {
 public:
  Reservation(size_t bytes, int device) : bytes_(bytes), device_(device) {
    check(driver().cuMemAddressReserve(&base_, bytes, 0, 0, 0), "reserve GPU addresses");
  }
  ~Reservation() {
    if (!GpuQueue::mayUnmap()) return;
    releaseOn(device_, [this] {
      for (const auto& [start, bytes] : mapped_) driver().cuMemUnmap(start, bytes);
      driver().cuMemAddressFree(base_, bytes_);
    });
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  CUdeviceptr base() const { return base_; }

  void append(const Piece& piece) {
    const CUdeviceptr start = mapped_.empty() ? base_ : mapped_.back().first + mapped_.back().second;
    mapPiece(start, piece);
    mapped_.emplace_back(start, piece.bytes);
  }

 private:
  CUdeviceptr base_ = 0;
  size_t bytes_;
  int device_;
  std::vector<std::pair<CUdeviceptr, size_t>> mapped_;
};

CUmemLocation locationOf(int device) {
  CUmemLocation location{};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = device;
  return location;
}

void allowReadWrite(CUdeviceptr start, size_t bytes, int device) {
  const CUmemAccessDesc access{locationOf(device), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(driver().cuMemSetAccess(start, bytes, &access, 1), "let a GPU reach memory, which needs peer access to it");
}

/// Null unless the memory is of `cudaMallocAsync`.
CUmemoryPool poolOf(const void* pointer) {
  CUmemoryPool pool = nullptr;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
  auto* value = static_cast<void*>(&pool);
  check(driver().cuPointerGetAttributes(1, &attribute, &value, devicePointer(pointer)), "find a pointer's memory pool");
  return pool;
}

/// Calls `visit(start, bytes, memory)` on each virtual-memory mapping under a range, for as long as it returns true.
/// False if that, or a part of the range that is no such mapping, ended the walk.
template <class Visit>
bool forEachMapping(const void* pointer, size_t bytes, Visit visit) {
  const CUdeviceptr end = devicePointer(pointer) + bytes;
  for (CUdeviceptr at = devicePointer(pointer); at < end;) {
    CUmemGenericAllocationHandle handle = 0;
    if (driver().cuMemRetainAllocationHandle(&handle, hostPointer(at)) != CUDA_SUCCESS) return false;
    const PhysicalMemory memory(handle);
    CUdeviceptr start = 0;
    size_t size = 0;
    check(driver().cuMemGetAddressRange(&start, &size, at), "find the extent of a GPU mapping");
    if (!visit(start, size, memory)) return false;
    at = start + size;
  }
  return true;
}

}  // namespace

PointerInfo CudaGpu::describe(const void* pointer) {
  unsigned type = 0;
  unsigned managed = 0;
  int device = -1;
  CUdeviceptr base = 0;
  size_t bytes = 0;
  unsigned long long id = 0;
  std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                        CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_BUFFER_ID};
  std::array<void*, attributes.size()> values{&type, &managed, &device, &base, &bytes, &id};
  const CUresult result =
      driver().cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(), devicePointer(pointer));
  // The driver refuses in a forked child, where no memory is a GPU's.
  if (result != CUDA_SUCCESS || type == 0) return {};
  const MemoryKind unmanaged = type == CU_MEMORYTYPE_HOST ? MemoryKind::Pinned : MemoryKind::Gpu;
  return {managed != 0 ? MemoryKind::Managed : unmanaged, device, hostPointer(base), bytes, id};
}

Piece CudaGpu::allocate(int device, size_t bytes) {
  const SideScope scope(device);
  CUmemAllocationProp wanted{};
  wanted.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  wanted.requestedHandleTypes = kFileHandle;
  wanted.location = locationOf(device);
  wanted.allocFlags.gpuDirectRDMACapable =
      attributeOf(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device);
  size_t granule = 0;
  check(driver().cuMemGetAllocationGranularity(&granule, &wanted, CU_MEM_ALLOC_GRANULARITY_MINIMUM),
        "find a GPU's page size");

  Piece piece{File(), roundUp(bytes, granule)};
  CUmemGenericAllocationHandle handle = 0;
  check(driver().cuMemCreate(&handle, piece.bytes, &wanted, 0),
        text("allocate {} bytes on GPU {}", bytes, device).c_str());
  check(PhysicalMemory(handle).exportTo(piece.file), "make GPU memory shareable");
  return piece;
}

void CudaGpu::pin(void* memory, size_t bytes, int device) {
  const SideScope scope(device);
  check(driver().cuMemHostRegister(memory, bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
        "pin host memory");
}

void CudaGpu::unpin(void* memory, int device) noexcept {
  releaseOn(device, [memory] { driver().cuMemHostUnregister(memory); });
}

Pieces CudaGpu::exportPieces(const void* pointer, size_t bytes, int device) {
  const SideScope scope(device);
  Pieces found;
  const bool whole = forEachMapping(pointer, bytes, [&](CUdeviceptr start, size_t size, const PhysicalMemory& memory) {
    if (found.pieces.empty()) found.base = hostPointer(start);
    found.pieces.push_back({File(), size});
    return memory.exportTo(found.pieces.back().file) == CUDA_SUCCESS;
  });
  return whole ? std::move(found) : Pieces{};
}

std::shared_ptr<char> CudaGpu::mapPieces(std::span<const Piece> pieces, int device) {
  const SideScope scope(device);
  const size_t bytes = totalBytes(pieces);
  const auto reservation = std::make_shared<Reservation>(bytes, device);
  for (const Piece& piece : pieces) reservation->append(piece);
  allowReadWrite(reservation->base(), bytes, device);
  return {reservation, hostPointer(reservation->base())};
}

void CudaGpu::unmapPiece(std::span<char> addresses, int device) {
  const SideScope scope(device);
  check(driver().cuMemUnmap(devicePointer(addresses.data()), addresses.size()), "unmap GPU memory");
}

void CudaGpu::remapPiece(char* base, const Piece& piece, int device) {
  const SideScope scope(device);
  mapPiece(devicePointer(base), piece);
  allowReadWrite(devicePointer(base), piece.bytes, device);
}

std::optional<IpcHandle> CudaGpu::exportAllocation(void* base, int device) {
  const SideScope scope(device);
  CUipcMemHandle handle{};
  if (driver().cuIpcGetMemHandle(&handle, devicePointer(base)) != CUDA_SUCCESS) return std::nullopt;
  return std::bit_cast<IpcHandle>(handle);
}

std::shared_ptr<char> CudaGpu::mapAllocation(const IpcHandle& handle, int device) {
  const SideScope scope(device);
  CUdeviceptr base = 0;
  check(driver().cuIpcOpenMemHandle(&base, std::bit_cast<CUipcMemHandle>(handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "map another process's GPU memory");
  return {hostPointer(base), [device, base](char*) {
            if (!GpuQueue::mayUnmap()) return;
            releaseOn(device, [base] { driver().cuIpcCloseMemHandle(base); });
          }};
}

void CudaGpu::grantAccess(const void* pointer, size_t bytes, int device) {
  const SideScope scope(device);
  const CUmemLocation location = locationOf(device);
  const int owner = describe(pointer).device;
  const bool isOfPeer = owner != device && owner >= 0;
  if (isOfPeer && !hasPeerAccess(device, owner))
    throwInvalid("GPU {} has no peer access to the memory of GPU {}", device, owner);

  // Each of the three ways to allocate has its own way to grant access.
  if (CUmemoryPool pool = isOfPeer ? poolOf(pointer) : nullptr) {
    const CUmemAccessDesc access{location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return check(driver().cuMemPoolSetAccess(pool, &access, 1), "let a GPU reach another's memory pool");
  }
  const bool mapped = forEachMapping(pointer, bytes, [&](CUdeviceptr start, size_t size, const PhysicalMemory&) {
    unsigned long long access = 0;
    check(driver().cuMemGetAccess(&access, &location, start), "ask who may reach GPU memory");
    if (access != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) allowReadWrite(start, size, device);
    return true;
  });
  if (mapped || !isOfPeer) return;
  const CUresult result = driver().cuCtxEnablePeerAccess(primaryContext(owner), 0);
  if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "enable peer access");
}

// What a NIC needs of a GPU.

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
