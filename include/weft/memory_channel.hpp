#pragma once

#include <memory>
#include <weft/memory_channel_device.hpp>
#include <weft/semaphore.hpp>

namespace weft {

/// A channel that only signals.
class WEFT_API BaseMemoryChannel {
 public:
  using DeviceHandle = BaseMemoryChannelDeviceHandle;

  BaseMemoryChannel() = default;
  BaseMemoryChannel(std::shared_ptr<MemoryDevice2DeviceSemaphore> semaphore);
  BaseMemoryChannel(const Semaphore& semaphore);

  /// Valid while a copy of this channel lives.
  DeviceHandle deviceHandle() const;

 protected:
  std::shared_ptr<MemoryDevice2DeviceSemaphore> semaphore_;
};

/// A channel whose users load and store in the peer's memory themselves. `dst` is the peer's and must be mappable, as
/// a `Buffer` always is. `src` is local, and so is `packetBuffer`, where the peer's packets arrive.
class WEFT_API MemoryChannel : public BaseMemoryChannel {
 public:
  using DeviceHandle = MemoryChannelDeviceHandle;

  MemoryChannel() = default;
  MemoryChannel(const std::shared_ptr<MemoryDevice2DeviceSemaphore>& semaphore, RegisteredMemory dst,
                RegisteredMemory src, void* packetBuffer = nullptr);
  MemoryChannel(const Semaphore& semaphore, RegisteredMemory dst, RegisteredMemory src, void* packetBuffer = nullptr);

  /// Valid while a copy of this channel lives.
  DeviceHandle deviceHandle() const;

 private:
  RegisteredMemory dst_;
  RegisteredMemory src_;
  void* packetBuffer_ = nullptr;
};

}  // namespace weft
