#include "fault/bare_waits.hpp"

#include <set>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "platform/gpu_queue.hpp"
#include "platform/kernel_files.hpp"

namespace weft::detail {

namespace {

std::string describeBareStall(BareStall stall, std::string_view self) {
  switch (stall.awaited) {
    case BareWait::Packet:
      return text(
          "{} timed out waiting for a bare packet with flag {} (the flag is {}). If its sender is only slow, "
          "raise WEFT_TIMEOUT",
          self, stall.expected, stall.seen);
    case BareWait::Blocks:
      return text("{} timed out in a DeviceSyncer, which {} of {} blocks reached. Are they all resident?", self,
                  stall.seen, stall.expected);
    case BareWait::BrokenSyncer:
      return text("{} used a DeviceSyncer that had given up before; zero it first", self);
    case BareWait::Permit:
      return text("{} timed out waiting for a DeviceSemaphore that nobody released", self);
    case BareWait::BulkBarrier:
      return text("{} timed out in phase {} of a BulkBarrier. Does it expect more arrivals or bytes than come?", self,
                  stall.expected);
    case BareWait::Condition:
      break;
  }
  return text("{} timed out in the polling loop in line {}. If it is only slow, raise WEFT_TIMEOUT", self,
              stall.expected);
}

}  // namespace

BareWaitStatus* bareWaitStatusOfCpu() { return &perProcess<BareWaits>().statusOfCpu(); }

struct BareWaits::GpuEntry {
  struct Cell {
    BareWaitStatus status;
    uint64_t address;  ///< Of the status: the source of the copies to the files' words.
  };
  static_assert(sizeof(Cell) <= kCellBytes);

  std::shared_ptr<Cell> cell;
  Entry entry;
  std::set<uint64_t> connectedFiles;
};

BareWaits::GpuEntry& BareWaits::entryOf(int gpu) {
  GpuEntry*& known = byGpu_[gpu];
  // cudaDeviceReset unpins the cell, and unloads the files.
  if (known != nullptr && describePointer(known->cell.get()).kind == MemoryKind::Pinned) return *known;
  const auto cell = std::static_pointer_cast<GpuEntry::Cell>(allocateHostCell({DeviceType::GPU, gpu}));
  cell->address = addressOf(&cell->status);

  const std::scoped_lock lock(mutex_);
  cell->status.timeoutNanoseconds = loadRelaxed(&cpuStatus_.timeoutNanoseconds);
  cell->status.stopped = loadRelaxed(&cpuStatus_.stopped);
  known = new GpuEntry{cell, {&cell->status, newest_.load()}, {}};
  newest_.store(&known->entry);
  return *known;
}

void BareWaits::connectKernels(int gpu) {
  std::map<uint64_t, KernelFile> files = listKernelFiles();
  if (files.empty()) return;

  const std::scoped_lock lock(connectingMutex_);
  GpuEntry& entry = entryOf(gpu);
  std::erase_if(files, [&](const auto& file) { return entry.connectedFiles.contains(file.first); });
  if (files.empty()) return;
  SideQueue queue(requireGpu().createQueue(gpu));
  for (const auto& [number, file] : files) {
    auto* word = static_cast<char*>(requireGpu().findStatusWord(file, gpu));
    if (word == nullptr) continue;
    queue->copy(std::array{Copy{word, reinterpret_cast<const char*>(&entry.cell->address), sizeof(uint64_t)}});
  }
  queue.drain();
  for (const auto& [number, file] : files) entry.connectedFiles.insert(number);
}

void BareWaits::configure(Duration timeout, bool isStopped) {
  const std::scoped_lock lock(mutex_);
  for (const Entry* entry = newest_.load(); entry != nullptr; entry = entry->next) {
    storeRelaxed(&entry->status->stopped, isStopped ? 1 : 0);
    storeRelease(&entry->status->timeoutNanoseconds, timeout.count());
  }
}

std::optional<Fault> BareWaits::fault(std::string_view ownName) const {
  for (const Entry* entry = newest_.load(); entry != nullptr; entry = entry->next) {
    const uint64_t givenUp = loadAcquire(&entry->status->givenUp);  // Pairs with `recordBareFault`.
    if (givenUp == 0) continue;
    const uint64_t details = loadRelaxed(&entry->status->details[givenUp - 1]);
    const BareStall stall{static_cast<BareWait>(givenUp - 1), static_cast<uint32_t>(details >> 32U),
                          static_cast<uint32_t>(details)};
    return Fault{stall.awaited == BareWait::BrokenSyncer ? ErrorCode::InvalidUsage : ErrorCode::Timeout,
                 describeBareStall(stall, ownName)};
  }
  return std::nullopt;
}

void BareWaits::clearFault() {
  for (const Entry* entry = newest_.load(); entry != nullptr; entry = entry->next) {
    storeRelaxed(&entry->status->givenUp, 0);
  }
}

}  // namespace weft::detail
