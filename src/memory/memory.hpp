#pragma once

#include <atomic>
#include <weft/transport.hpp>

#include "base/sweeper.hpp"
#include "control/service.hpp"
#include "memory/link_proof.hpp"
#include "memory/memory_key.hpp"
#include "memory/region.hpp"
#include "platform/device.hpp"

namespace weft::detail {

/// Has operations that read or write memory of this process.
class MemoryUser {
 public:
  virtual ~MemoryUser() = default;
  /// Returns once those up to `ticket` no longer do, within a time limit.
  virtual void finishUpTo(Ticket ticket) noexcept = 0;
};

/// Registered memory, of this process or of a peer.
class Memory {
 public:
  /// A GPU proves its link as it first gets at another GPU's memory, unless that is the scratch of a team that forms.
  enum class Proof { OnFirstAccess, ByTeam };

  /// Registers memory of this process.
  Memory(std::shared_ptr<Service> service, void* pointer, size_t bytes, TransportFlags transports,
         Proof proof = Proof::OnFirstAccess);
  /// Reads a descriptor and maps its memory if that is possible; GPU memory for `device`, if that is a GPU.
  Memory(ByteView sealed, Device device);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  Bytes serialize() const;

  /// Null if the memory cannot be mapped here; `whyUnmapped` then says why.
  char* data() const { return data_; }
  const std::string& whyUnmapped() const { return whyUnmapped_; }
  /// What keeps `data` mapped, if that is up to Weft.
  const std::shared_ptr<const void>& mapping() const { return mapping_; }
  char* ownersAddress() const;
  uint64_t size() const { return facts_.bytes; }
  TransportFlags transports() const;
  bool onGpu() const { return kind() == MemoryKind::Gpu; }
  bool sharesGpuWith(const Memory& other) const { return onGpu() && other.onGpu() && facts_.gpu == other.facts_.gpu; }
  MemoryKind kind() const { return static_cast<MemoryKind>(facts_.kind); }
  /// Whether it was never meant to be mapped. Memory that was, and is not, may have been freed.
  bool isPrivate() const { return facts_.route == Route::None; }
  uint64_t ownerProcess() const { return facts_.process; }
  /// The name of its `Region`.
  const Token& region() const { return facts_.region; }
  /// Where its owner keeps that name, for as long as the memory is registered.
  void* ownersCopyOfRegion() const;
  /// Only for the owner.
  Region& ownRegion() const { return *region_; }
  /// The key of one of its owner's NICs, if it has been learnt.
  std::optional<MemoryKey> knownKey(uint64_t nic) const;
  MemoryKey learnKey(uint64_t nic, MemoryKey key) const;
  /// Its destructor will wait for that operation, since the memory is likely to be freed next.
  void noteUse(std::weak_ptr<MemoryUser> user, Ticket ticket) const;
  /// The queue of the GPU for which it is mapped; null for host memory, and if it is not mapped.
  const std::shared_ptr<GpuQueue>& gpuQueue() const { return gpuQueue_; }
  GpuQueue::Means stagingMeans() const { return region_ ? region_->stagingMeans() : GpuQueue::Means::Batch; }

  /// Keeps the owner from deregistering the memory while this thread touches it, or queues work on it.
  struct Access {
    std::shared_ptr<Region> region;
    std::shared_lock<std::shared_mutex> held;
  };
  /// Nothing if it has no address here, or none that still is its own.
  std::optional<Access> tryAccess() const;

  /// Whether `addressFor` gives an address.
  bool isAddressableBy(Device device) const;
  /// Whether the atomics of `device` at that address are atomic with those of all other devices.
  bool hasAtomicsFor(Device device) const;
  /// The address at which `device` can load and store. Throws if there is none; `role` names the memory in the error.
  char* addressFor(Device device, std::string_view role) const;

  /// For a peer's `Buffer` that `device` maps, around the time for which its owner has freed it. See `unmapImport`.
  void unmap(Device device) const;
  void remap(Device device) const;

 private:
  enum class Route : uint32_t { None, Share, GpuAllocation };

  struct Facts {
    uint64_t host;
    uint64_t process;
    ServiceAddress service;
    uint64_t address;
    uint64_t bytes;
    uint64_t transports;
    uint32_t kind;
    Route route;
    Token region;
    uint64_t regionAddress;
    uint64_t offset;  ///< Within the share or the allocation.
    Token share;
    IpcHandle allocation;
    uint64_t allocationId;
    GpuUuid gpu;
    ProofCell::Place proofCell;  ///< Zeros if there is none.
  };

  void findRoute(const PointerInfo& info);
  void requireWithin(std::span<char> memory) const;
  void map(Device device);
  void grantAccess(int device) const;
  void requireProvedLink(int device) const;

  Facts facts_{};
  char* data_ = nullptr;
  std::string whyUnmapped_;
  std::shared_ptr<const void> mapping_;
  std::shared_ptr<GpuQueue> gpuQueue_;
  std::shared_ptr<Service> service_;  ///< Only the owner has these three.
  std::shared_ptr<Region> region_;
  std::shared_ptr<const ProofCell> proofCell_;
  mutable std::mutex proofMutex_;
  mutable std::vector<std::shared_ptr<const void>> proofMappings_;
  mutable std::mutex usersMutex_;
  mutable std::map<std::weak_ptr<MemoryUser>, Ticket, std::owner_less<>> users_;
  mutable Sweeper usersSweeper_;
  mutable std::mutex keysMutex_;
  mutable std::map<uint64_t, MemoryKey> keys_;
  // These cache `grantAccess`, with a bit for each GPU.
  mutable std::atomic<uint64_t> gpusWithAccess_ = 0;
  mutable std::atomic<uint64_t> gpusRefused_ = 0;
};

}  // namespace weft::detail
