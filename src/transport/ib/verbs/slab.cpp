#include "transport/ib/verbs/slab.hpp"

#include "base/per_process.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"

namespace weft::detail::ib {

namespace {

struct Slabs {
  std::mutex mutex;
  std::map<Token, std::weak_ptr<Slab>> byShare;
};

}  // namespace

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
      registrations_(memory()) {}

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
