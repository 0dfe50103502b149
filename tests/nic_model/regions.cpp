#include "regions.hpp"

#include <fcntl.h>

#include "nic.hpp"

namespace nic_model {
namespace {

// On mlx5 the two keys are equal. Verbs does not promise that, so here a mix-up shows.
constexpr uint32_t kRkeyBit = 1;

constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kKnownAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteChanges |
                                  IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_ON_DEMAND;

/// Whether the kernel could pin the range.
bool isMapped(uintptr_t begin, uintptr_t end, bool writable) {
  std::FILE* maps = std::fopen("/proc/self/maps", "re");
  if (!maps) bug("cannot read /proc/self/maps: %s", std::strerror(errno));
  char* line = nullptr;
  size_t capacity = 0;
  while (begin < end && getline(&line, &capacity, maps) > 0) {
    char* rest = nullptr;
    const uintptr_t from = std::strtoull(line, &rest, 16);
    const uintptr_t to = std::strtoull(rest + 1, &rest, 16);
    if (to <= begin) continue;
    if (from > begin || rest[1] != 'r' || (writable && rest[2] != 'w')) break;
    begin = to;
  }
  std::free(line);
  std::fclose(maps);
  return begin >= end;
}

int checkPinning(const Memory& memory, size_t length, unsigned access, bool dmabuf) {
  if (memory.gpu) {
    const bool reachable = dmabuf || settings().peerMemory;
    return reachable && residenceOf(memory.at + length - 1).gpu == memory.gpu ? 0 : EFAULT;
  }
  const auto begin = reinterpret_cast<uintptr_t>(memory.at);
  if (!dmabuf && length == settings().unpinnable) return EFAULT;
  return isMapped(begin, begin + length, access & IBV_ACCESS_LOCAL_WRITE) ? 0 : EFAULT;
}

ibv_mr* registerRegion(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access, bool dmabuf) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  if (length == 0 || begin + length < begin || iova + length < iova || (begin ^ iova) % kPageBytes != 0 ||
      (access & ~kKnownAccess) || ((access & kRemoteChanges) && !(access & IBV_ACCESS_LOCAL_WRITE)))
    return failWith(EINVAL);
  const Residence residence = residenceOf(address);
  const bool onDemand = access & IBV_ACCESS_ON_DEMAND;
  if (onDemand && (!settings().onDemand || dmabuf)) return failWith(EOPNOTSUPP);
  if (residence.managed && !onDemand) return failWith(EFAULT);
  const Memory memory{static_cast<std::byte*>(address), residence.gpu};
  if (const int error = onDemand ? 0 : checkPinning(memory, length, access, dmabuf)) return failWith(error);

  const Lock lock;
  Nic& model = nic();
  const size_t locked = memory.gpu || dmabuf || onDemand ? 0 : length;
  if (locked > model.settings.memlock - model.lockedBytes) return failWith(ENOMEM);
  model.lockedBytes += locked;
  // Each process starts elsewhere, so that one's keys mean nothing to another.
  if (model.lastLkey == 0) model.lastLkey = (model.fabric.node() + 1) << 10;
  const uint32_t lkey = model.lastLkey += 2;
  Domain* protection = static_cast<Domain*>(pd)->protection;
  auto* region = new Region{
      {pd->context, pd, address, length, 0, lkey, lkey | kRkeyBit}, protection, memory, iova, access, locked};
  model.regionsByLkey[lkey] = region;
  ++protection->users;
  ++model.counters.liveRegions;
  model.counters.dmabufRegistrations += dmabuf;
  model.counters.peerMemoryRegistrations += memory.gpu && !dmabuf;
  model.counters.relaxedRegistrations += (access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  model.counters.onDemandRegistrations += onDemand;
  return region;
}

}  // namespace

std::optional<Memory> translateLocal(const Qp& qp, uint32_t lkey, uint64_t iova, uint64_t bytes, unsigned access) {
  const auto& regions = nic().regionsByLkey;
  const auto found = regions.find(lkey);
  if (found == regions.end()) return {};
  const Region& region = *found->second;
  if (region.protection != qp.protection || (access & ~region.access)) return {};
  if (iova < region.iova || bytes > region.length || iova - region.iova > region.length - bytes) return {};
  return region.memory + (iova - region.iova);
}

std::optional<Memory> translateRemote(const Qp& qp, uint32_t rkey, uint64_t iova, uint64_t bytes, unsigned access) {
  return translateLocal(qp, rkey ^ kRkeyBit, iova, bytes, access);
}

NIC_MODEL_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  return registerRegion(pd, addr, length, iova, access, false);
}

NIC_MODEL_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                           int access) {
  if (!settings().dmabuf) return failWith(EOPNOTSUPP);
  if ((offset ^ iova) % kPageBytes != 0) return failWith(EINVAL);
  if (fcntl(fd, F_GETFD) < 0) return failWith(EBADF);
  // Only a driver can see into a dma-buf, so the iova has to say where the memory is.
  auto* address = reinterpret_cast<void*>(iova & ((1ULL << 48) - 1));  // NOLINT(performance-no-int-to-ptr)
  return registerRegion(pd, address, length, iova, access, true);
}

NIC_MODEL_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  if (isInherited(mr->context)) return 0;
  Lock lock;
  Nic& model = nic();
  const std::unique_ptr<Region> region(static_cast<Region*>(mr));
  model.responder.settle();
  lock.wakeEngine();
  model.regionsByLkey.erase(region->lkey);
  model.lockedBytes -= region->lockedBytes;
  --region->protection->users;
  --model.counters.liveRegions;
  return 0;
}

}  // namespace nic_model
