#pragma once

#include <vector>
#include <weft/core.hpp>
#include <weft/device/nic_context.hpp>

namespace weft {

namespace detail {
struct NicContextPoolState;
}

/// Contexts through which a device posts to its NIC by itself. Each has a queue pair for every peer, or with
/// `WEFT_IB_CONNECTION=dynamic` one for all of them. Peers need no pool of their own, and take no part in making this
/// one. Use `quiet` before dropping it.
class WEFT_API NicContextPool : public detail::Handle<detail::NicContextPoolState> {
 public:
  using DeviceHandle = NicContextPoolDeviceHandle;

  NicContextPool() = default;
  /// The connections are in the mode `Ib::Mode::Device`, and share their communicator, device and NIC. A peer is named
  /// by its index among them. `contexts` is from 1 to 4,096.
  NicContextPool(const std::vector<Connection>& peers, int contexts);

  // What these return is valid while the memory is registered and the pool lives. They throw if a NIC cannot reach it.
  NicLocalMemory localMemory(const RegisteredMemory& memory) const;
  NicRemoteMemory remoteMemory(int peer, const RegisteredMemory& memory) const;
  /// A word for `signal`, whose additions the other end of the semaphore waits for.
  NicRemoteMemory signalOf(const Semaphore& semaphore) const;

  /// Valid while this pool, or a copy of it, lives.
  DeviceHandle deviceHandle() const;
  /// Throws the first fault, if there is one.
  void check() const;
};

}  // namespace weft
