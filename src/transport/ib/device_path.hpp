#pragma once

#include "transport/ib/device_queue.hpp"
#include "transport/ib/ib_peer.hpp"

namespace weft::detail::ib {

/// A reliable queue pair of its own, or an address on a dynamic initiator.
class IbDevicePath final : public DevicePath {
 public:
  /// Dynamic ones share a few initiators with the other connections of their fault domain.
  static std::unique_ptr<IbDevicePath> forPortChannels(IbPeer& ibPeer);
  static std::shared_ptr<DeviceQueue> makeQueue(const IbPeer& ibPeer, DeviceQueue::User user);

  /// Waits for the peer's service. A reliable `queue` is new.
  IbDevicePath(IbPeer& ibPeer, std::shared_ptr<DeviceQueue> queue);
  ~IbDevicePath() override { finish(); }
  IbDevicePath(const IbDevicePath&) = delete;
  IbDevicePath& operator=(const IbDevicePath&) = delete;

  const NicPath& start() const override { return start_; }
  void finish() const noexcept override { queue_->finish(ibPeer_.peer()); }
  const std::shared_ptr<DeviceQueue>& queue() const { return queue_; }
  /// A copy of `start` in the device's memory, which lives as long as the path.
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
