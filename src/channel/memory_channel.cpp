#include <weft/memory_channel.hpp>

#include "core/connection_state.hpp"

namespace weft {

using detail::inside;

BaseMemoryChannel::BaseMemoryChannel(std::shared_ptr<MemoryDevice2DeviceSemaphore> semaphore)
    : semaphore_(std::move(semaphore)) {
  if (!semaphore_) detail::throwInvalid("a channel needs a semaphore, and this one is null");
}

BaseMemoryChannel::BaseMemoryChannel(const Semaphore& semaphore)
    : BaseMemoryChannel(std::make_shared<MemoryDevice2DeviceSemaphore>(semaphore)) {}

BaseMemoryChannel::DeviceHandle BaseMemoryChannel::deviceHandle() const {
  if (!semaphore_) detail::throwInvalid("this channel is empty");
  return {semaphore_->deviceHandle()};
}

MemoryChannel::MemoryChannel(const std::shared_ptr<MemoryDevice2DeviceSemaphore>& semaphore, RegisteredMemory dst,
                             RegisteredMemory src, void* packetBuffer)
    : BaseMemoryChannel(semaphore), dst_(std::move(dst)), src_(std::move(src)), packetBuffer_(packetBuffer) {
  const Connection& connection = semaphore->connection();
  connection.check();
  inside(dst_).addressFor(connection.localDevice(), detail::text("the memory of {}", inside(connection).peer.name()));
  inside(src_).addressFor(connection.localDevice(), "the channel's local memory");
}

MemoryChannel::MemoryChannel(const Semaphore& semaphore, RegisteredMemory dst, RegisteredMemory src, void* packetBuffer)
    : MemoryChannel(std::make_shared<MemoryDevice2DeviceSemaphore>(semaphore), std::move(dst), std::move(src),
                    packetBuffer) {}

MemoryChannel::DeviceHandle MemoryChannel::deviceHandle() const {
  return {
      BaseMemoryChannel::deviceHandle().semaphore_, dst_.data(), src_.data(), packetBuffer_, dst_.size(), src_.size()};
}

}  // namespace weft
