#include "memory/memory.hpp"

#include <sys/mman.h>

#include <weft/device/target.hpp>

#include "base/log.hpp"
#include "base/pages.hpp"
#include "memory/import.hpp"
#include "platform/identity.hpp"
#include "platform/peer_link.hpp"
#include "platform/shared_memory.hpp"

namespace weft::detail {

namespace {

void checkHostRange(const void* pointer, size_t bytes) {
  const std::span<char> pages = pagesAround(pointer, bytes);
  if (msync(pages.data(), pages.size(), MS_ASYNC) != 0 && errno == ENOMEM) {
    throwInvalid("the range of {} bytes at {} goes outside this process's memory", bytes, pointer);
  }
}

uint64_t bitOfGpu(int device) { return uint64_t{1} << (device % 64U); }

}  // namespace

Memory::Memory(std::shared_ptr<Service> service, void* pointer, size_t bytes, TransportFlags transports, Proof proof)
    : data_(static_cast<char*>(pointer)) {
  if (pointer == nullptr && bytes > 0) throwInvalid("cannot register {} bytes at a null pointer", bytes);
  if (!fits(addressOf(pointer), bytes, INT64_MAX)) {
    throwInvalid("the range of {} bytes at {} wraps around, or goes outside any memory", bytes, pointer);
  }
  const PointerInfo info = describePointer(pointer);
  facts_.host = hostHash();
  facts_.process = processHash();
  facts_.service = service->address();
  facts_.address = addressOf(pointer);
  facts_.bytes = bytes;
  facts_.transports = transports.toBitset().to_ulong();
  facts_.kind = static_cast<uint32_t>(info.kind);

  if (bytes > 0) findRoute(info);
  if (onGpu()) {
    gpuQueue_ = GpuQueue::of(info.device);
    facts_.gpu = uuidOfGpu(info.device);
    if (proof == Proof::OnFirstAccess) {
      proofCell_ = ProofCell::on(info.device);
      facts_.proofCell = proofCell_->place;
    }
  }
  region_ = Region::open({data_, bytes}, gpuQueue_, info.kind == MemoryKind::Pageable && !mapping_);
  facts_.region = region_->name();
  facts_.regionAddress = addressOf(&facts_.region);
  service_ = std::move(service);
}

void Memory::findRoute(const PointerInfo& info) {
  const bool wanted = (transports() & (Transport::CudaIpc | Transport::SharedMemory | Transport::Auto)).any();
  if (const auto share = Share::around(data_, size(), info)) {
    mapping_ = share;
    if (!wanted) return;
    facts_.route = Route::Share;
    facts_.share = share->id();
    facts_.offset = data_ - share->base();
    return;
  }
  if (info.kind == MemoryKind::Pageable || info.kind == MemoryKind::Pinned) return checkHostRange(data_, size());

  facts_.offset = data_ - info.base;
  if (!fits(facts_.offset, size(), info.bytes)) {
    throwInvalid("the range of {} bytes goes outside its GPU allocation, which ends after {}", size(),
                 info.bytes - facts_.offset);
  }
  if (!wanted || !onGpu()) return;
  if (const std::optional<IpcHandle> handle = requireGpu().exportAllocation(info.base, info.device)) {
    facts_.route = Route::GpuAllocation;
    facts_.allocation = *handle;
    facts_.allocationId = info.allocationId;
  }
}

Memory::Memory(ByteView sealed, Device device) {
  Reader reader = unseal(Descriptor::Memory, sealed);
  facts_ = reader.get<Facts>();
  reader.require(facts_.kind <= static_cast<uint32_t>(MemoryKind::Gpu) && facts_.route <= Route::GpuAllocation &&
                 (facts_.route != Route::GpuAllocation || onGpu()) && fits(facts_.offset, size(), INT64_MAX) &&
                 facts_.proofCell.offset <= INT32_MAX);
  try {
    map(device);
  } catch (const BaseError& error) {
    whyUnmapped_ = messageOf(error);
  }
}

void Memory::requireWithin(std::span<char> memory) const {
  if (fits(facts_.address - addressOf(memory.data()), size(), memory.size())) return;
  throwInvalid("it does not lie where its descriptor says");
}

void Memory::map(Device device) {
  if (facts_.process == processHash()) {
    if (facts_.route == Route::Share) {
      const std::shared_ptr<const Share> share = Share::find(facts_.share);
      if (!share) throwInvalid("its owner has dropped it");
      requireWithin({share->base(), totalBytes(share->pieces())});
      mapping_ = share;
    }
    if (const std::shared_ptr<Region> owned = Region::find(region())) {
      requireWithin(owned->memory());
      gpuQueue_ = owned->gpu();
    } else if (onGpu()) {
      const PointerInfo info = describePointer(ownersAddress());
      if (info.kind != MemoryKind::Gpu) throwInvalid("its owner has dropped it");
      gpuQueue_ = GpuQueue::of(info.device);
    }
    data_ = ownersAddress();
    return;
  }
  if (facts_.host != hostHash()) throwInvalid("it lives on another host");
  if (facts_.route == Route::None) {
    throwInvalid(
        "other processes cannot map it; allocate it as a weft::Buffer, and register it for CudaIpc or "
        "SharedMemory");
  }

  if (!onGpu()) {
    device = DeviceType::CPU;
  } else if (!isGpu(device) || device.id < 0) {
    device = {DeviceType::GPU, requireGpu().currentDevice()};
  }
  if (onGpu()) requireNoLostData(device.id, facts_.gpu);
  const std::shared_ptr<char> base = facts_.route == Route::Share
                                         ? importShare(facts_.service, facts_.share, facts_.offset + size(), device)
                                         : requireGpu().mapAllocation(facts_.allocation, device.id);
  if (onGpu()) {
    gpuQueue_ = GpuQueue::of(device.id);
    requireProvedLink(device.id);
  }
  data_ = base.get() + facts_.offset;
  mapping_ = base;
  if (onGpu()) gpusWithAccess_ = bitOfGpu(device.id);
}

void Memory::noteUse(std::weak_ptr<MemoryUser> user, Ticket ticket) const {
  const std::scoped_lock lock(usersMutex_);
  const auto [entry, isNew] = users_.try_emplace(std::move(user), ticket);
  entry->second = std::max(entry->second, ticket);
  if (isNew) usersSweeper_.sweep(users_, [](const auto& each) { return each.first.expired(); });
}

std::optional<MemoryKey> Memory::knownKey(uint64_t nic) const {
  const std::scoped_lock lock(keysMutex_);
  const auto found = keys_.find(nic);
  return found != keys_.end() ? std::optional(found->second) : std::nullopt;
}

MemoryKey Memory::learnKey(uint64_t nic, MemoryKey key) const {
  const std::scoped_lock lock(keysMutex_);
  return keys_[nic] = key;
}

Memory::~Memory() {
  for (const auto& [each, ticket] : users_) {
    if (const std::shared_ptr<MemoryUser> user = each.lock()) user->finishUpTo(ticket);
  }
  if (region_) region_->close();
  explicit_bzero(&facts_.region, sizeof facts_.region);
}

std::optional<Memory::Access> Memory::tryAccess() const {
  if (data_ == nullptr) return std::nullopt;
  if (mapping_ || region_) return Access{};
  Access access{Region::find(region()), {}};
  if (access.region) access.held = access.region->tryHold();
  if (access.held) return access;
  // As in another process, an allocation stays in reach until it is freed.
  const bool allocated =
      facts_.route == Route::GpuAllocation && describePointer(data_).allocationId == facts_.allocationId;
  return allocated ? std::optional(Access{}) : std::nullopt;
}

Bytes Memory::serialize() const { return seal(Descriptor::Memory, Writer().put(facts_).take()); }

char* Memory::ownersAddress() const {
  return reinterpret_cast<char*>(facts_.address);  // NOLINT(performance-no-int-to-ptr)
}

void* Memory::ownersCopyOfRegion() const {
  return reinterpret_cast<void*>(facts_.regionAddress);  // NOLINT(performance-no-int-to-ptr)
}

TransportFlags Memory::transports() const {
  TransportFlags flags;
  for (uint32_t bits = facts_.transports; bits != 0; bits &= bits - 1) {
    flags |= static_cast<Transport>(std::countr_zero(bits));
  }
  return flags;
}

char* Memory::addressFor(Device device, std::string_view role) const {
  if (size() == 0) return data_;
  if (data_ == nullptr) throwInvalid("{} cannot be mapped: {}", role, whyUnmapped_);
  if (!isGpu(device)) {
    if (onGpu()) throwInvalid("{} is GPU memory, which the CPU cannot reach; use a Buffer on the CPU", role);
    return data_;
  }
  if (kind() == MemoryKind::Pageable) {
    throwInvalid("{} is host memory, which a GPU cannot reach; use a Buffer on the GPU", role);
  }
  if (onGpu()) grantAccess(device.id);
  return data_;
}

void Memory::grantAccess(int device) const {
  requireNoLostData(device, facts_.gpu);  // A team's proof may have come after the mapping.
  if ((gpusWithAccess_.load() & bitOfGpu(device)) != 0) return;
  if (facts_.route == Route::GpuAllocation && facts_.process != processHash()) {
    throwInvalid(
        "a peer's cudaMalloc memory was mapped for GPU {}, so GPU {} cannot reach it; call cudaSetDevice before "
        "receiving it",
        gpuQueue_->device().id, device);
  }
  requireGpu().grantAccess(data_, size(), device);
  requireProvedLink(device);
  gpusWithAccess_ |= bitOfGpu(device);
}

void Memory::requireProvedLink(int device) const {
  const std::scoped_lock lock(proofMutex_);
  if (facts_.proofCell.share != Token{} && uuidOfGpu(device) != facts_.gpu && !hasHadProof(device, facts_.gpu)) {
    const ServiceAddress* owner = facts_.process == processHash() ? nullptr : &facts_.service;
    proofMappings_.push_back(proveLink(device, facts_.gpu, owner, facts_.proofCell));
  }
  requireNoLostData(device, facts_.gpu);
}

bool Memory::isAddressableBy(Device device) const {
  if (data_ == nullptr || (isGpu(device) ? kind() == MemoryKind::Pageable : onGpu())) return false;
  if (!onGpu() || size() == 0) return true;
  if ((gpusRefused_.load() & bitOfGpu(device.id)) != 0) return false;
  try {
    grantAccess(device.id);
    return true;
  } catch (const BaseError& error) {
    log(LogLevel::Info, error.what());
    gpusRefused_ |= bitOfGpu(device.id);
    return false;
  }
}

bool Memory::hasAtomicsFor(Device device) const {
  return !onGpu() || !isGpu(device) || hasNativeAtomics(linkBetween(device.id, facts_.gpu));
}

void Memory::unmap(Device device) const {
  if (facts_.process != processHash()) unmapImport(facts_.share, device);
}

void Memory::remap(Device device) const {
  if (facts_.process != processHash()) return remapImport(facts_.service, facts_.share, device);
  requireGpu().grantAccess(data_, size(), device.id);
}

}  // namespace weft::detail
