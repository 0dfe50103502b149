#include "transport/ib/verbs/device_queue_memory.hpp"

#include <fcntl.h>

#include <weft/device/target.hpp>

#include "base/file.hpp"
#include "base/log.hpp"
#include "base/pages.hpp"
#include "platform/cells.hpp"
#include "platform/device.hpp"

namespace weft::detail::ib {

namespace {

/// The NIC's library writes to a new completion queue. The kernel says no where that would crash.
bool canCpuTouch(Device gpu) {
  std::array<int, 2> ends{};
  const ReservedStandardDescriptors reserved;
  checkSystem(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  const File reading(ends[0]);
  const File writing(ends[1]);
  return write(writing.get(), allocatePrivateCell(gpu).get(), 1) == 1;
}

bool mayCompleteOnGpu(QueuePlace wanted, Device device) {
  if (!isGpu(device) || wanted == QueuePlace::Host) return false;
  if (canCpuTouch(device)) return true;
  static std::atomic_flag warned;
  if (wanted == QueuePlace::Gpu && !warned.test_and_set()) {
    log(LogLevel::Warning,
        text("WEFT_IB_COMPLETION_QUEUE=gpu has no effect, since the CPU cannot write to the memory of GPU {}",
             device.id));
  }
  return false;
}

std::shared_ptr<void> allocateIn(bool onGpu, Device device, size_t bytes) {
  return onGpu ? allocatePrivateBlock(device, bytes) : allocateHostBlock(device, bytes);
}

}  // namespace

QueueMemory::QueueMemory(const Port& port, Device device)
    : device_(device),
      sendsFromGpu_(isGpu(device) && port.options.sendsFromGpu && !port.nic->refusesGpuQueues),
      completesOnGpu_(mayCompleteOnGpu(port.options.completionQueue, device)) {
  const Nic& nic = *port.nic;
  ibv_td_init_attr plain{};
  thread_ = nic.own(ibv_alloc_td(nic.context(), &plain), &ibv_dealloc_td, "give a queue a doorbell of its own");
  ibv_parent_domain_init_attr wanted{
      .pd = nic.domain(),
      .td = thread_.get(),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc = allocate,
      .free = release,
      .pd_context = this};
  domain_ = nic.own(ibv_alloc_parent_domain(nic.context(), &wanted), verbs().ibv_dealloc_pd, "make a parent domain");
}

std::shared_ptr<void> QueueMemory::allocateBesideCompletions(size_t bytes) const {
  return allocateIn(completesOnGpu_, device_, wholePages(bytes));
}

void* QueueMemory::allocate(ibv_pd* /*domain*/, void* self, size_t bytes, size_t alignment, uint64_t purpose) noexcept {
  auto& memory = *static_cast<QueueMemory*>(self);
  const bool onGpu =
      purpose == MLX5DV_RES_TYPE_QP ? memory.sendsFromGpu_ : purpose == MLX5DV_RES_TYPE_CQ && memory.completesOnGpu_;
  try {
    size_t room = alignment > kCellBytes ? wholePages(bytes) + (alignment > pageBytes() ? alignment : 0) : bytes;
    const std::shared_ptr<void> block = allocateIn(onGpu, memory.device_, room);
    void* start = block.get();
    std::align(alignment, bytes, start, room);
    memory.blocks_[start] = block;
    return start;
  } catch (const std::exception& error) {
    log(LogLevel::Warning, error.what());
    errno = ENOMEM;
    return nullptr;
  }
}

void QueueMemory::release(ibv_pd* /*domain*/, void* self, void* start, uint64_t /*purpose*/) noexcept {
  static_cast<QueueMemory*>(self)->blocks_.erase(start);
}

}  // namespace weft::detail::ib
