#include "transport/tcp/staging.hpp"

#include <deque>

#include "base/per_process.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"
#include "transport/tcp/frames.hpp"

namespace weft::detail {

namespace {

constexpr size_t kSlots = 24;
constexpr size_t kSlotsForSenders = 16;

struct Pool {
  struct Returned {
    char* data;
    std::weak_ptr<GpuQueue> gpu;  ///< A queue finishes its work before it goes.
    Ticket ticket;
  };

  std::mutex preparing;
  std::shared_ptr<void> memory;
  std::atomic<bool> prepared = false;  ///< Only saves taking `preparing`.

  std::mutex mutex;
  std::deque<Returned> returned;
  size_t sending = 0;
};

}  // namespace

void StagingSlot::preparePool(Device gpu) {
  auto& pool = perProcess<Pool>();
  const std::scoped_lock preparing(pool.preparing);
  if (pool.memory) {
    // cudaDeviceReset unpins it.
    if (describePointer(pool.memory.get()).kind != MemoryKind::Pinned) {
      requireGpu().pin(pool.memory.get(), kSlots * kMaxFrameBytes, gpu.id);
    }
    return;
  }
  pool.memory = allocateHostBlock(gpu, kSlots * kMaxFrameBytes);
  const std::scoped_lock lock(pool.mutex);
  for (size_t slot = 0; slot < kSlots; ++slot) {
    pool.returned.push_back({static_cast<char*>(pool.memory.get()) + slot * kMaxFrameBytes, {}, 0});
  }
  pool.prepared = true;
}

std::optional<StagingSlot> StagingSlot::take(Use use, const std::shared_ptr<GpuQueue>& gpu) {
  auto& pool = perProcess<Pool>();
  if (!pool.prepared) preparePool(gpu->device());
  std::unique_lock lock(pool.mutex);
  if (pool.returned.empty() || (use == Use::Send && pool.sending == kSlotsForSenders)) return std::nullopt;
  const Pool::Returned oldest = std::move(pool.returned.front());
  pool.returned.pop_front();
  pool.sending += use == Use::Send ? 1 : 0;
  lock.unlock();

  // If its last copy is still under way, the slot goes to the back of the line.
  StagingSlot slot(oldest.data, use, oldest.gpu.lock());
  slot.ticket_ = oldest.ticket;
  if (slot.gpu_ && !slot.isCopied()) return std::nullopt;
  slot.gpu_ = gpu;
  slot.ticket_ = 0;
  return slot;
}

StagingSlot::StagingSlot(StagingSlot&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)),
      use_(other.use_),
      gpu_(std::move(other.gpu_)),
      ticket_(other.ticket_) {}

StagingSlot& StagingSlot::operator=(StagingSlot other) noexcept {
  std::swap(data_, other.data_);
  std::swap(use_, other.use_);
  std::swap(gpu_, other.gpu_);
  std::swap(ticket_, other.ticket_);
  return *this;
}

StagingSlot::~StagingSlot() {
  if (data_ == nullptr) return;
  auto& pool = perProcess<Pool>();
  const std::scoped_lock lock(pool.mutex);
  pool.sending -= use_ == Use::Send ? 1 : 0;
  pool.returned.push_back({data_, gpu_, ticket_});
}

}  // namespace weft::detail
