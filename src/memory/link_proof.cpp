#include "memory/link_proof.hpp"

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "memory/import.hpp"
#include "platform/device.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/peer_link.hpp"
#include "platform/shared_memory.hpp"
#include "platform/work_lifetime.hpp"

namespace weft::detail {

namespace {

struct ProofCells {
  std::mutex mutex;
  std::map<int, SharedWhileUsed<const ProofCell>> byDevice;
};

std::shared_ptr<char> mapCell(int device, const ServiceAddress* owner, const ProofCell::Place& place) {
  if (owner != nullptr) {
    auto base = importShare(*owner, place.share, place.offset + kCellBytes, {DeviceType::GPU, device});
    return {base, base.get() + place.offset};
  }
  const std::shared_ptr<const Share> share = Share::find(place.share);
  if (!share || place.offset + kCellBytes > totalBytes(share->pieces())) throwInvalid("its owner has dropped it");
  requireGpu().grantAccess(share->base() + place.offset, kCellBytes, device);
  return {share, share->base() + place.offset};
}

/// A store goes through the mapping, where the driver may take a copy another way.
bool arrives(GpuQueue& queue, char* cell, uint64_t* readBack) {
  const auto value = std::bit_cast<uint64_t>(makeRandom<std::array<uint8_t, sizeof(uint64_t)>>());
  char* word = cell + value % (kCellBytes / sizeof value) * sizeof value;
  queue.store(reinterpret_cast<uint64_t*>(word), value);
  const Copy copy{reinterpret_cast<char*>(readBack), word, sizeof value};
  queue.await(queue.copy({&copy, 1}, GpuQueue::Means::Plain));
  return *readBack == value;
}

}  // namespace

std::shared_ptr<const ProofCell> ProofCell::on(int device) {
  auto& cells = perProcess<ProofCells>();
  std::unique_lock lock(cells.mutex);
  SharedWhileUsed<const ProofCell>& shared = cells.byDevice[device];
  lock.unlock();
  return shared.get([device] {
    const std::shared_ptr<void> cell = allocateDeviceCell({DeviceType::GPU, device});
    const auto share = Share::around(cell.get(), kCellBytes, describePointer(cell.get()));
    const auto offset = static_cast<uint64_t>(static_cast<char*>(cell.get()) - share->base());
    return std::make_shared<const ProofCell>(ProofCell{cell, {share->id(), offset}});
  });
}

std::shared_ptr<const void> proveLink(int device, const GpuUuid& gpu, const ServiceAddress* owner,
                                      const ProofCell::Place& place) {
  constexpr int kAttempts = 8;  // Another GPU may write to the same word at the same moment.
  const std::shared_ptr<char> cell = mapCell(device, owner, place);
  const std::shared_ptr<GpuQueue> queue = GpuQueue::of(device);
  const std::shared_ptr<void> readBack = allocateHostCell(queue->device());
  bool hasArrived = false;
  try {
    for (int attempt = 0; attempt < kAttempts && !hasArrived; ++attempt) {
      hasArrived = arrives(*queue, cell.get(), static_cast<uint64_t*>(readBack.get()));
    }
  } catch (const BaseError&) {
    abandon(std::make_shared<std::pair<std::shared_ptr<char>, std::shared_ptr<void>>>(cell, readBack));
    throw;
  }
  noteProof(device, gpu, hasArrived);
  if (!hasArrived) log(LogLevel::Warning, text("GPU {} reaches a peer through a socket: {}", device, kLinkLostData));
  return cell;
}

}  // namespace weft::detail
