#include "platform/cells.hpp"

#include <sys/mman.h>

#include <cstring>
#include <map>

#include "base/errors.hpp"
#include "base/per_process.hpp"
#include "platform/device.hpp"
#include "platform/share.hpp"

namespace weft::detail {

namespace {

constexpr size_t kDeviceSlabBytes = 2 << 20;
constexpr size_t kPinnedSlabBytes = 64 << 10;

struct DeviceSlabs {
  struct Slab {
    std::weak_ptr<const Share> share;
    size_t used = 0;
  };

  std::mutex mutex;
  std::map<int, Slab> byGpu;  ///< -1 is the CPU.
};

struct PinnedCells {
  std::mutex mutex;
  std::vector<char*> free;
};

struct alignas(kCellBytes) PlainCell {
  std::array<char, kCellBytes> bytes{};
};

}  // namespace

std::shared_ptr<void> allocateDeviceCell(Device device) {
  auto& slabs = perProcess<DeviceSlabs>();
  const std::scoped_lock lock(slabs.mutex);
  DeviceSlabs::Slab& slab = slabs.byGpu[isGpu(device) ? device.id : -1];
  std::shared_ptr<const Share> share = slab.used < kDeviceSlabBytes ? slab.share.lock() : nullptr;
  if (!share) {
    share = Share::allocate(device, kDeviceSlabBytes);
    slab = {share, 0};
  }
  return {share, share->base() + std::exchange(slab.used, slab.used + kCellBytes)};
}

std::shared_ptr<void> allocateHostCell(Device device) {
  if (!isGpu(device)) return std::make_shared<PlainCell>();

  auto& pool = perProcess<PinnedCells>();
  std::unique_lock lock(pool.mutex);
  // cudaDeviceReset unpins a slab. It would also free one that CUDA had allocated, under the service thread's eyes.
  while (!pool.free.empty() && describePointer(pool.free.back()).kind != MemoryKind::Pinned) pool.free.pop_back();
  if (pool.free.empty()) {
    auto* slab =
        static_cast<char*>(mmap(nullptr, kPinnedSlabBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (slab == MAP_FAILED) throw SysError("could not allocate host memory", ENOMEM);
    requireGpu().pin(slab, kPinnedSlabBytes, device.id);
    for (size_t at = 0; at < kPinnedSlabBytes; at += kCellBytes) pool.free.push_back(slab + at);
  }
  char* cell = pool.free.back();
  pool.free.pop_back();
  lock.unlock();

  std::memset(cell, 0, kCellBytes);
  return {cell, [&pool](char* used) {
            const std::scoped_lock returning(pool.mutex);
            pool.free.push_back(used);
          }};
}

}  // namespace weft::detail
