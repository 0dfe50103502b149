#include "transport/local/local_carrier.hpp"

#include <sys/uio.h>

#include <climits>
#include <weft/device/word.hpp>

#include "base/settings.hpp"

namespace weft::detail {

namespace {

/// Memory that its owner no longer has registered may be someone else's by now.
bool isStillRegistered(const Memory& memory, pid_t owner) {
  Token seen{};
  const iovec here{&seen, sizeof seen};
  const iovec there{memory.ownersCopyOfRegion(), sizeof seen};
  return process_vm_readv(owner, &here, 1, &there, 1, 0) == sizeof seen && seen == memory.region();
}

/// An operation on host memory that is mapped here. It is complete when this returns.
void applyMapped(const Operation& operation) {
  char* remote = operation.remote->data();
  if (isTransfer(operation.verb)) {
    char* local = operation.local->data();
    const auto [to, from] = operation.verb == Verb::Write ? std::pair(remote, local) : std::pair(local, remote);
    for (const auto& [toOffset, fromOffset, size] : operation.segments) {
      if (!tryStoreWord(to + toOffset, from + fromOffset, size)) std::memmove(to + toOffset, from + fromOffset, size);
    }
    return;
  }
  auto* word = reinterpret_cast<uint64_t*>(remote + operation.offset);
  if (operation.verb == Verb::Store) return storeRelease(word, operation.value);  // Pairs with the waiter's acquire.
  *operation.result =
      WordUpdate{word, operation.value, operation.expected, operation.verb == Verb::CompareSwap, operation.form}
          .apply();
}

/// A transfer with unmapped host memory of the process `owner`, by cross-memory attach. False if that is not allowed or
/// not safe, or failed; then a part of it may have been done.
bool transferAttached(const Operation& operation, pid_t owner) {
  // Nothing keeps the owner from dropping the memory meanwhile. That is its mistake, but must be noticed, and soon.
  constexpr uint64_t kBytesPerCall = 4 << 20;
  const Memory& remote = *operation.remote;
  // The driver may move a managed page while the kernel writes to it, and that write is lost.
  if (!remote.isPrivate() || remote.kind() == MemoryKind::Managed || !isStillRegistered(remote, owner)) return false;

  std::vector<iovec> here;
  std::vector<iovec> there;
  uint64_t listed = 0;
  const auto transferListed = [&] {
    const auto call = operation.verb == Verb::Write ? process_vm_writev : process_vm_readv;
    const ssize_t moved = call(owner, here.data(), here.size(), there.data(), there.size(), 0);
    here.clear();
    there.clear();
    return moved == static_cast<ssize_t>(std::exchange(listed, 0)) && isStillRegistered(remote, owner);
  };
  for (const Segment& segment : operation.segments) {
    for (uint64_t done = 0; done < segment.size; done += here.back().iov_len) {
      if ((here.size() == IOV_MAX || listed == kBytesPerCall) && !transferListed()) return false;
      const uint64_t part = std::min(segment.size - done, kBytesPerCall - listed);
      here.push_back({operation.local->data() + operation.localOffset(segment) + done, part});
      there.push_back({remote.ownersAddress() + operation.remoteOffset(segment) + done, part});
      listed += part;
    }
  }
  return transferListed();
}

Ticket startTransfer(GpuQueue& gpu, const Operation& operation) {
  constexpr uint64_t kWorthACopyEngine = 1 << 20;
  constexpr uint64_t kShortBytes = 256;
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
  // Within one GPU the driver's copy needs room for a kernel too, and takes far longer than a launch.
  if (copies.size() == 1 && longest <= kShortBytes && !operation.kernelWaits && target.sharesGpuWith(source) &&
      operation.local->gpuQueue().get() == &gpu) {
    return gpu.copyShort(copies.front());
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
  if (usesGpu) {
    // Over PCIe, only the GPU that owns a word can change it atomically.
    if (!mapped || isAtomic(operation.verb)) return tryThroughOwner(operation);
    const std::shared_ptr<GpuQueue>& gpu = gpuFor(operation);
    const bool reaches = !remote.onGpu() || remote.isAddressableBy(gpu->device());
    return reaches ? tryOnGpu(gpu, operation) : tryThroughOwner(operation);
  }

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

const std::shared_ptr<GpuQueue>& LocalCarrier::gpuFor(const Operation& operation) const {
  if (ownGpu_) return ownGpu_;
  const bool isLocalOnGpu = operation.local != nullptr && operation.local->gpuQueue();
  return (isLocalOnGpu ? operation.local : operation.remote)->gpuQueue();
}

std::optional<Ticket> LocalCarrier::tryOnGpu(const std::shared_ptr<GpuQueue>& gpu, const Operation& operation) {
  const Memory& remote = *operation.remote;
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

Ticket LocalCarrier::count(Ticket onRoute) {
  if (latest_ == settled_) shift_ = settled_ + 1 - onRoute;
  return latest_ = onRoute + shift_;
}

bool LocalCarrier::reachedOnRoute(Ticket ticket) {
  if (ticket <= settled_) return true;
  return gpuInUse_ ? gpuInUse_->reached(ticket - shift_) : stream_->reached(ticket - shift_);
}

bool LocalCarrier::settle() {
  if (!reachedOnRoute(latest_)) return false;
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
  return lock && reachedOnRoute(ticket);
}

void LocalCarrier::stop() {
  const std::scoped_lock lock(mutex_);
  if (stream_) stream_->stop();
}

}  // namespace weft::detail
