#include "platform/upload.hpp"

#include <cstring>
#include <weft/device/atomic.hpp>

#include "base/errors.hpp"
#include "platform/device.hpp"
#include "platform/gpu_queue.hpp"

namespace weft::detail {

void copyWith(Device device, void* to, const void* from, size_t bytes) {
  if (!isGpu(device)) return static_cast<void>(std::memcpy(to, from, bytes));
  const std::shared_ptr<GpuQueue> queue = GpuQueue::of(device.id);
  const Copy copy{static_cast<char*>(to), static_cast<const char*>(from), bytes};
  queue->await(queue->copy({&copy, 1}, GpuQueue::Means::Plain));
}

void fillWithZeros(Device device, void* to, size_t bytes) {
  if (!isGpu(device)) return static_cast<void>(std::memset(to, 0, bytes));
  SideQueue queue(requireGpu().createQueue(device.id));
  queue->zero(to, bytes);
  queue.drain();
}

void publishToDevice(Device device, uint64_t* word, uint64_t value) {
  if (!isGpu(device)) return storeRelease(word, value);
  const std::shared_ptr<GpuQueue> queue = GpuQueue::of(device.id);
  queue->await(queue->store(word, value));
}

}  // namespace weft::detail
