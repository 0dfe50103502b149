#include "transport/ib/verbs/registration.hpp"

#include <weft/device/nic_queue.hpp>

#include "base/log.hpp"
#include "base/per_process.hpp"
#include "platform/device.hpp"

namespace weft::detail::ib {

namespace {

/// The address by which NICs know `start`. A key that has been given up soon comes back, so its high bits count
/// registrations: a peer's old key and address never fit new memory.
uint64_t freshAddress(const char* start) {
  constexpr uint64_t kGenerations = 1 << 14;
  static std::atomic<uint64_t> made = 0;
  return addressOf(start) + ((made++ % kGenerations + 1) << kNicAddressBits);
}

unsigned fullAccess(const Port& port, Registrations::Use use) {
  const unsigned atomics = port.address.hasAtomics != 0 ? IBV_ACCESS_REMOTE_ATOMIC : 0;
  // The flag is an optional one, which libibverbs drops where the kernel does not know it.
  const unsigned relaxed =
      use == Registrations::Use::Data && port.options.mayRelaxOrdering ? IBV_ACCESS_RELAXED_ORDERING : 0;
  return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | atomics | relaxed;
}

ibv_mr* registerPlainly(const Port& port, std::span<char> memory, uint64_t address, unsigned access) {
  return verbs().ibv_reg_mr_iova2(port.nic->domain(), memory.data(), memory.size(), address, access);
}

ibv_mr* registerOnGpu(const Port& port, std::span<char> memory, uint64_t address, unsigned access, int gpu) {
  const GpuDirect wanted = port.options.gpuDirect;
  if (wanted == GpuDirect::Off) return nullptr;
  requireGpu().prepareForNic(memory.data(), gpu);
  errno = EOPNOTSUPP;
  if (wanted != GpuDirect::PeerMemory) {
    const std::span<char> pages = pagesAround(memory.data(), memory.size());
    if (const File exported = requireGpu().exportDmaBuf(pages, gpu)) {
      ibv_mr* made = verbs().ibv_reg_dmabuf_mr(port.nic->domain(), memory.data() - pages.data(), memory.size(), address,
                                               exported.get(), static_cast<int>(access));
      if (made != nullptr) return made;
    }
  }
  return wanted != GpuDirect::DmaBuf ? registerPlainly(port, memory, address, access) : nullptr;
}

/// Only in the mode `Device`, which cannot stage. A registration on demand succeeds even if the NIC will not get the
/// pages, so the host's modes keep to what is sure to work.
bool pagesOnDemand(const Port& port) {
  return port.options.config.mode == Mode::Device && !port.options.isDynamic && port.nic->hasOnDemandPaging();
}

void noteStaging(const Port& port, const PointerInfo& info, int code) {
  static std::atomic_flag warned;
  const bool isUnexpected = info.kind == MemoryKind::Gpu && port.options.gpuDirect != GpuDirect::Off;
  if (!isUnexpected || warned.test_and_set()) return;
  log(LogLevel::Warning,
      text("{} cannot reach some memory of GPU {} ({}), so that is staged through the host, which is slow. {}",
           port.nic->name(), info.device, describeErrno(code),
           code == ENOMEM ? "Raise `ulimit -l`, or register less than the GPU's BAR1 size"
                          : "Use NVIDIA's open kernel modules, which have dma-buf, or load nvidia-peermem"));
}

struct Registered {
  std::shared_ptr<Nic> nic;
  Owned<ibv_mr> region;
};

struct Slabs {
  std::mutex mutex;
  std::map<Token, std::weak_ptr<Slab>> byShare;
};

}  // namespace

MemoryKey Registrations::keyFor(const Port& port) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = byNic_.find(port.nic->id()); known != byNic_.end()) return known->second.key;

  const PointerInfo info = describePointer(memory_.data());
  MemoryKey key{.address = freshAddress(memory_.data()), .reach = MemoryKey::Reach::Whole};
  const unsigned access = fullAccess(port, use_);
  ibv_mr* made = nullptr;
  if (info.kind == MemoryKind::Gpu) {
    key.place = info.device;
    made = registerOnGpu(port, memory_, key.address, access, info.device);
  } else if (info.kind != MemoryKind::Managed && !memory_.empty()) {  // Managed pages move, so they cannot be pinned.
    made = registerPlainly(port, memory_, key.address, access);
    if (made == nullptr && errno == EFAULT) {
      key.reach = MemoryKey::Reach::ReadOnly;
      made = registerPlainly(port, memory_, key.address, IBV_ACCESS_REMOTE_READ);
    }
    if (const int code = errno; made == nullptr && code != EFAULT && code != EOPNOTSUPP) {
      throwRefusal(code, port.nic->name(), text("register {} bytes", memory_.size()));
    }
  }

  if (made == nullptr && info.kind != MemoryKind::Gpu && !memory_.empty() && pagesOnDemand(port)) {
    key.reach = MemoryKey::Reach::Whole;
    made = registerPlainly(port, memory_, key.address, access | IBV_ACCESS_ON_DEMAND);
  }

  if (made == nullptr) {
    noteStaging(port, info, errno);
    key.reach = MemoryKey::Reach::None;
  } else {
    key.local = made->lkey;
    key.remote = made->rkey;
  }
  byNic_[port.nic->id()] = {key, std::make_shared<Registered>(Registered{port.nic, {made, {verbs().ibv_dereg_mr}}})};
  return key;
}

void Registrations::clear() {
  const std::scoped_lock lock(mutex_);
  byNic_.clear();
}

std::shared_ptr<Slab> Slab::around(const void* cell, bool mayUseGdrCopy) {
  const std::shared_ptr<const Share> share = Share::around(cell, kCellBytes, {});
  auto& slabs = perProcess<Slabs>();
  const std::scoped_lock lock(slabs.mutex);
  std::erase_if(slabs.byShare, [](const auto& each) { return each.second.expired(); });
  std::weak_ptr<Slab>& known = slabs.byShare[share->id()];
  std::shared_ptr<Slab> slab = known.lock();
  if (!slab) known = slab = std::make_shared<Slab>(share, mayUseGdrCopy);
  return slab;
}

Slab::Slab(std::shared_ptr<const Share> share, bool mayUseGdrCopy)
    : share_(std::move(share)),
      info_(describePointer(share_->base())),
      mapping_(mayUseGdrCopy && info_.kind == MemoryKind::Gpu ? GdrMapping::tryMap(memory()) : nullptr),
      registrations_(memory(), Registrations::Use::Control) {}

MemoryKey Slab::keyFor(const Port& port, const char* cell) {
  MemoryKey key = registrations_.keyFor(port);
  key.address += cell - share_->base();
  return key;
}

bool Slab::tryStore(uint64_t* word, uint64_t value) const {
  if (!mapping_) return false;
  requireGpu().flushNicWrites(info_.device);
  mapping_->store(word, value);
  return true;
}

}  // namespace weft::detail::ib
