#include "transport/local/local_carrier.hpp"

#include "base/settings.hpp"
#include "transport/local/host_access.hpp"

namespace weft::detail {

namespace {

Ticket startTransfer(GpuQueue& gpu, const Operation& operation) {
  constexpr uint64_t kWorthACopyEngine = 1 << 20;
  const auto addressOf = [&](const Memory& memory, const char* role) {
    return memory.onGpu() ? memory.addressFor(gpu.device(), role) : memory.data();
  };
  const bool writes = operation.verb == Verb::Write;
  const Memory& target = writes ? *operation.remote : *operation.local;
  const Memory& source = writes ? *operation.local : *operation.remote;
  char* to = addressOf(target, "the destination");
  const char* from = addressOf(source, "the source");

  std::vector<Copy> copies;
  uint64_t longest = 0;
  for (const Segment& segment : operation.segments) {
    copies.push_back({to + segment.dstOffset, from + segment.srcOffset, segment.size});
    longest = std::max(longest, segment.size);
  }
  const auto isFixed = [](const Memory& memory) { return memory.onGpu() || memory.kind() == MemoryKind::Pinned; };
  if (!isFixed(target) || !isFixed(source)) return gpu.copy(copies, GpuQueue::Means::Plain);
  const bool gathers = target.onGpu() && source.onGpu() && !operation.kernelWaits && longest <= kWorthACopyEngine;
  return gpu.copy(copies, gathers ? GpuQueue::Means::Kernel : GpuQueue::Means::Batch);
}

}  // namespace

LocalCarrier::LocalCarrier(Peer& peer, Transport transport, Device device)
    : peer_(peer),
      carriesGpuMemory_(transport == Transport::CudaIpc),
      mayAttach_(settings::kCrossMemoryAttach.flag()),
      ownGpu_(isGpu(device) ? GpuQueue::of(device.id) : nullptr) {}

std::optional<Ticket> LocalCarrier::tryStart(const Operation& operation) {
  const Memory& remote = *operation.remote;
  const bool usesGpu = remote.onGpu() || (operation.local != nullptr && operation.local->onGpu());
  if (usesGpu && !carriesGpuMemory_) {
    throwInvalid("the SharedMemory transport cannot reach GPU memory; connect with CudaIpc or Auto");
  }
  const std::optional<Memory::Access> access = remote.tryAccess();
  const bool mapped = access.has_value();
  // Over PCIe, only the GPU that owns a word can change it atomically.
  if (usesGpu) return mapped && !isAtomic(operation.verb) ? tryOnGpu(operation) : tryThroughOwner(operation);

  // Cross-memory attach is of no use for a word, which it may store in parts.
  const pid_t owner = !mapped && mayAttach_ && isTransfer(operation.verb) ? peer_.process() : 0;
  if (!mapped && owner == 0) return tryThroughOwner(operation);

  std::unique_lock lock(mutex_);
  if (!settle()) {
    lock.unlock();
    // Behind the stream's other operations it loses nothing, and attaching may not even be allowed.
    return mapped ? std::nullopt : tryThroughOwner(operation);
  }
  const Ticket ticket = latest_;
  lock.unlock();
  if (!mapped) return transferAttached(operation, owner) ? ticket : tryThroughOwner(operation);
  applyMapped(operation);
  return ticket;
}

std::optional<Ticket> LocalCarrier::tryOnGpu(const Operation& operation) {
  const Memory& remote = *operation.remote;
  std::shared_ptr<GpuQueue> gpu = ownGpu_;
  if (!gpu && operation.local != nullptr) gpu = operation.local->gpuQueue();
  if (!gpu) gpu = remote.gpuQueue();

  const std::scoped_lock lock(mutex_);
  if (gpu != gpuInUse_ && !settle()) return std::nullopt;
  gpuInUse_ = gpu;
  if (operation.verb != Verb::Store) return count(startTransfer(*gpu, operation));
  char* word = remote.addressFor(gpu->device(), "the destination") + operation.offset;
  return count(gpu->store(reinterpret_cast<uint64_t*>(word), operation.value));
}

std::optional<Ticket> LocalCarrier::tryThroughOwner(const Operation& operation) {
  const std::scoped_lock lock(mutex_);
  if (gpuInUse_ && !settle()) return std::nullopt;
  if (!stream_) stream_ = std::make_unique<StreamCarrier>(peer_, peer_.serviceAddress(), 1);
  const std::optional<Ticket> ticket = stream_->tryStart(operation);
  return ticket ? std::optional(count(*ticket)) : std::nullopt;
}

Ticket LocalCarrier::count(Ticket onWay) {
  if (latest_ == settled_) shift_ = settled_ + 1 - onWay;
  return latest_ = onWay + shift_;
}

bool LocalCarrier::reachedOnWay(Ticket ticket) {
  if (ticket <= settled_) return true;
  return gpuInUse_ ? gpuInUse_->reached(ticket - shift_) : stream_->reached(ticket - shift_);
}

bool LocalCarrier::settle() {
  if (!reachedOnWay(latest_)) return false;
  settled_ = latest_;
  gpuInUse_.reset();
  return true;
}

void LocalCarrier::dispatch() {
  const std::scoped_lock lock(mutex_);
  if (stream_) stream_->dispatch();
}

Ticket LocalCarrier::latest() {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

bool LocalCarrier::reached(Ticket ticket) {
  const std::unique_lock lock(mutex_, std::try_to_lock);  // Its holder may be stuck in the driver.
  return lock && reachedOnWay(ticket);
}

void LocalCarrier::stop() {
  const std::scoped_lock lock(mutex_);
  if (stream_) stream_->stop();
}

}  // namespace weft::detail
