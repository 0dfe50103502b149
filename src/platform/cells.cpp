#include "platform/cells.hpp"

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "base/errors.hpp"
#include "base/pages.hpp"
#include "base/per_process.hpp"
#include "platform/device.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

constexpr size_t kDeviceSlabBytes = 2 << 20;
constexpr size_t kPinnedSlabBytes = 64 << 10;
/// Fresh pages are zero, and take no memory until they are used.
constexpr size_t kLeastMappedBytes = 256 << 10;

struct DeviceSlabs {
  struct Slab {
    std::weak_ptr<const Share> share;
    size_t used = 0;
  };

  std::mutex mutex;
  std::map<std::pair<int, bool>, Slab> byGpuAndPrivacy;  ///< -1 is the CPU.
};

struct PinnedBlocks {
  std::mutex mutex;
  std::map<size_t, std::vector<char*>> freeBySize;
};

size_t alignmentFor(size_t bytes) { return bytes > 0 && bytes % pageBytes() == 0 ? pageBytes() : kCellBytes; }

std::shared_ptr<void> cutFromSlab(Device device, size_t bytes, bool isPrivate) {
  auto& slabs = perProcess<DeviceSlabs>();
  const std::scoped_lock lock(slabs.mutex);
  DeviceSlabs::Slab& slab = slabs.byGpuAndPrivacy[{isGpu(device) ? device.id : -1, isPrivate}];
  slab.used = divideUp(slab.used, alignmentFor(bytes)) * alignmentFor(bytes);
  std::shared_ptr<const Share> share = fits(slab.used, bytes, kDeviceSlabBytes) ? slab.share.lock() : nullptr;
  if (!share) {
    share = Share::allocate(device, std::max(bytes, kDeviceSlabBytes));
    slab = {share, 0};
  }
  return {share, share->base() + std::exchange(slab.used, slab.used + bytes)};
}

}  // namespace

std::shared_ptr<void> allocateDeviceCell(Device device) { return cutFromSlab(device, kCellBytes, false); }

std::shared_ptr<void> allocatePrivateBlock(Device device, size_t bytes) {
  if (!isGpu(device)) return allocateHostBlock(device, bytes);
  return cutFromSlab(device, roundUp(bytes, kCellBytes), true);
}

std::shared_ptr<void> allocateHostBlock(Device device, size_t bytes) {
  bytes = roundUp(bytes, kCellBytes);
  if (!isGpu(device) && bytes >= kLeastMappedBytes) {
    bytes = wholePages(bytes);  // A NIC registers whole pages, and qemu-user rounds up only to 4 KiB.
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw SysError("could not allocate host memory", ENOMEM);
    return {pages, [bytes](void* used) { munmap(used, bytes); }};
  }
  if (!isGpu(device)) {
    const std::align_val_t alignment{alignmentFor(bytes)};
    return {std::memset(operator new(bytes, alignment), 0, bytes),
            [alignment](void* used) { operator delete(used, alignment); }};
  }

  auto& pool = perProcess<PinnedBlocks>();
  std::unique_lock lock(pool.mutex);
  std::vector<char*>& free = pool.freeBySize[bytes];
  // cudaDeviceReset unpins a slab. It would also free one that CUDA had allocated, while the service thread reads it.
  while (!free.empty() && describePointer(free.back()).kind != MemoryKind::Pinned) free.pop_back();
  if (free.empty()) {
    const size_t slabBytes = roundUp(bytes, kPinnedSlabBytes);
    auto* slab =
        static_cast<char*>(mmap(nullptr, slabBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (slab == MAP_FAILED) throw SysError("could not allocate host memory", ENOMEM);
    requireGpu().pin(slab, slabBytes, device.id);
    for (size_t at = 0; at + bytes <= slabBytes; at += bytes) free.push_back(slab + at);
  }
  char* block = free.back();
  free.pop_back();
  lock.unlock();

  std::memset(block, 0, bytes);
  return {block, [&pool, &free](char* used) {
            const std::scoped_lock returning(pool.mutex);
            free.push_back(used);
          }};
}

}  // namespace weft::detail
