#pragma once

#include <cstdint>
#include <weft/core.hpp>
#include <weft/semaphore_device.hpp>

// Semaphores count: each `wait`, and each `poll` that returns true, takes one `signal`. Both ranks construct theirs
// together when they pass a communicator.

namespace weft {

/// Signalled and awaited by the host, on a connection whose local device is the CPU.
class WEFT_API Host2HostSemaphore {
 public:
  Host2HostSemaphore(const Semaphore& semaphore);
  Host2HostSemaphore(Communicator& communicator, const Connection& connection);

  Connection& connection() const { return semaphore_.connection(); }
  /// The peer sees it after the connection's earlier writes.
  void signal() const;
  bool poll() const;
  /// Throws on a fault. A negative `maxSpinCount` lifts the time limit; other values change nothing.
  void wait(int64_t maxSpinCount = detail::kDefaultSpinCount) const;

 private:
  Semaphore semaphore_;
  Host2DeviceSemaphoreDeviceHandle inbound_;
};

/// Signalled by the host, and awaited by the peer's device.
class WEFT_API Host2DeviceSemaphore {
 public:
  using DeviceHandle = Host2DeviceSemaphoreDeviceHandle;

  Host2DeviceSemaphore(const Semaphore& semaphore);
  Host2DeviceSemaphore(Communicator& communicator, const Connection& connection);

  Connection& connection() const { return semaphore_.connection(); }
  const Semaphore& semaphore() const { return semaphore_; }
  /// The peer sees it after the connection's earlier writes.
  void signal() const;
  /// Valid while this object lives.
  DeviceHandle deviceHandle() const;

 private:
  Semaphore semaphore_;
  DeviceHandle handle_;
};

/// Signalled and awaited by devices that map each other's memory.
class WEFT_API MemoryDevice2DeviceSemaphore {
 public:
  using DeviceHandle = MemoryDevice2DeviceSemaphoreDeviceHandle;

  MemoryDevice2DeviceSemaphore(const Semaphore& semaphore);
  MemoryDevice2DeviceSemaphore(Communicator& communicator, const Connection& connection);

  Connection& connection() const { return semaphore_.connection(); }
  /// Valid while this object lives.
  DeviceHandle deviceHandle() const {
    if (isInherited(semaphore_)) detail::throwForked();
    return handle_;
  }

 private:
  Semaphore semaphore_;
  DeviceHandle handle_;
};

}  // namespace weft
