#pragma once

#include <weft/device/nic_path.hpp>

#include "transport/ib/device_queue.hpp"
#include "transport/ib/ib_peer.hpp"

namespace weft::detail::ib {

/// A device's way to one peer: a reliable queue pair of its own, or an address on a dynamic initiator.
class IbDevicePath {
 public:
  /// Dynamic ones share a few initiators with the other connections of their fault domain.
  static std::unique_ptr<IbDevicePath> forPortChannels(IbPeer& ibPeer);
  static std::shared_ptr<DeviceQueue> makeQueue(const IbPeer& ibPeer);

  /// Waits for the peer's service. A reliable `queue` is new.
  IbDevicePath(IbPeer& ibPeer, std::shared_ptr<DeviceQueue> queue);
  ~IbDevicePath() { finish(); }
  IbDevicePath(const IbDevicePath&) = delete;
  IbDevicePath& operator=(const IbDevicePath&) = delete;

  /// Lets what has been posted finish, within the time limit.
  void finish() const noexcept { queue_->finish(ibPeer_.peer()); }
  const std::shared_ptr<DeviceQueue>& queue() const { return queue_; }
  /// What a device starts from, in memory of its own.
  const NicPath& start() const { return start_; }
  /// One such copy, which lives as long as the path.
  NicPath* onDevice() const { return static_cast<NicPath*>(copy_.get()); }

 private:
  IbPeer& ibPeer_;
  const std::shared_ptr<DeviceQueue> queue_;
  std::shared_ptr<void> remotePair_;  ///< Dropping it ends the peer's half of a reliable connection.
  std::shared_ptr<void> naming_;
  NicPath start_{};
  std::shared_ptr<void> copy_;
};

// These throw unless the NIC can reach the memory, and the second waits for the peer's service.
NicWindow localWindow(const IbPeer& ibPeer, const Memory& memory);
NicWindow remoteWindow(IbPeer& ibPeer, const Memory& memory);

}  // namespace weft::detail::ib
