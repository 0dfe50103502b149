#include "platform/peer_link.hpp"

#include <atomic>
#include <map>

#include "base/errors.hpp"
#include "base/per_process.hpp"

namespace weft::detail {

namespace {

struct KnownLinks {
  std::mutex mutex;
  std::map<int, GpuUuid> uuids;
  std::map<std::pair<int, GpuUuid>, bool> hasLostData;  ///< Of the links that have had a proof.
};

std::atomic<bool> hasAnyLinkLostData;

bool losesData(int device, const GpuUuid& peer) {
  if (!hasAnyLinkLostData) return false;
  auto& known = perProcess<KnownLinks>();
  const std::scoped_lock lock(known.mutex);
  const auto found = known.hasLostData.find({device, peer});
  return found != known.hasLostData.end() && found->second;
}

}  // namespace

GpuUuid uuidOfGpu(int device) {
  auto& known = perProcess<KnownLinks>();
  std::unique_lock lock(known.mutex);
  if (const auto found = known.uuids.find(device); found != known.uuids.end()) return found->second;
  lock.unlock();
  const GpuUuid uuid = requireGpu().properties(device).uuid;
  lock.lock();
  return known.uuids[device] = uuid;
}

std::optional<int> findGpuByUuid(const GpuUuid& uuid) {
  for (int device = requireGpu().deviceCount() - 1; device >= 0; --device) {
    if (uuidOfGpu(device) == uuid) return device;
  }
  return std::nullopt;
}

PeerLink linkBetween(int device, const GpuUuid& peer) {
  if (uuidOfGpu(device) == peer) return PeerLink::SameGpu;
  if (losesData(device, peer)) return PeerLink::LosesData;
  const std::optional<int> other = findGpuByUuid(peer);
  if (!other) return requireGpu().linkToHidden(device, peer);
  if (!requireGpu().hasPeerAccess(device, *other)) return PeerLink::NoPeerAccess;
  return requireGpu().hasDirectLink(device, *other) ? PeerLink::NvLink : PeerLink::Pcie;
}

void noteProof(int device, const GpuUuid& peer, bool hasArrived) {
  if (uuidOfGpu(device) == peer) return;  // It must still reach its own memory.
  auto& known = perProcess<KnownLinks>();
  const std::scoped_lock lock(known.mutex);
  known.hasLostData[{device, peer}] |= !hasArrived;
  if (!hasArrived) hasAnyLinkLostData = true;
}

bool hasHadProof(int device, const GpuUuid& peer) {
  auto& known = perProcess<KnownLinks>();
  const std::scoped_lock lock(known.mutex);
  return known.hasLostData.contains({device, peer});
}

void requireNoLostData(int device, const GpuUuid& peer) {
  if (!losesData(device, peer)) return;
  throwInvalid("the link from GPU {} to the peer's GPU has lost data, as it does with ACS or an IOMMU in the way",
               device);
}

}  // namespace weft::detail
