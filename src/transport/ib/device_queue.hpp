#pragma once

#include <optional>
#include <span>
#include <weft/device/nic_entry.hpp>
#include <weft/device/nic_queue.hpp>

#include "transport/ib/progress_thread.hpp"
#include "transport/ib/verbs/device_queue_memory.hpp"
#include "transport/ib/verbs/registration.hpp"
#include "transport/peer.hpp"

namespace weft::detail::ib {

/// The host's view of a completion queue that a device consumes, at a pace that the host does not follow.
class Completions {
 public:
  struct Failed {
    uint16_t block;
    Failure failure;
  };

  Completions() = default;
  /// Marks all as not written: the memory may hold anything.
  explicit Completions(std::span<NicCompletion> entries);

  /// The one that the NIC wrote last, at some moment during the call.
  std::optional<NicOutcome> newest() const;
  /// The failure that the others follow from.
  Failed firstFailure() const;

 private:
  std::span<NicCompletion> entries_;
};

/// A queue pair that a device posts to: a reliable one, or a dynamic initiator. The host sets it up, reports its
/// errors, and rings its doorbell if the device cannot.
class DeviceQueue {
 public:
  /// Port channels keep requests for the same bytes in order, so their queues note what each entry writes.
  enum class User { Context, PortChannels };

  DeviceQueue(const Port& port, Device device, std::shared_ptr<FaultDomain> domain, User user);
  ~DeviceQueue();
  DeviceQueue(const DeviceQueue&) = delete;
  DeviceQueue& operator=(const DeviceQueue&) = delete;

  ibv_qp& pair() const { return *pair_; }
  NicQueue* onDevice() const { return static_cast<NicQueue*>(state_.get()); }
  /// Names the peer in errors, until the result is dropped.
  std::shared_ptr<void> addPeer(Peer& peer);

  /// These are positions, and any thread may ask. The first is past all posts to the peer that happen before the call.
  uint64_t madeFor(const Peer& peer) const;
  uint64_t completed() const;
  /// Waits, within the time limit, until what has been posted is complete or never will be.
  void finish(const Peer& peer) const noexcept;
  /// Afterwards the NIC touches no memory on its behalf.
  void halt() noexcept;

 private:
  void makeCompletionQueue();
  void makePair();
  uint64_t* mapDoorbell(uint64_t* doorbell);
  uint64_t made() const;
  uint64_t knownComplete() const;
  Flow progress() noexcept;
  Peer* peerOf(uint16_t block) const;
  bool tryReport(const Completions::Failed& failed);

  const Port port_;
  const Device device_;
  const std::shared_ptr<FaultDomain> domain_;
  QueueMemory memory_;
  NicBuffer results_;
  std::shared_ptr<void> state_;
  std::shared_ptr<void> notes_;
  Owned<ibv_cq> completionQueue_;
  Owned<ibv_qp> pair_;
  std::shared_ptr<void> doorbellMemory_;

  NicQueue shape_{};  ///< The device's copy, as it started.
  Completions completions_;
  uint64_t* hostDoorbell_ = nullptr;  ///< The NIC's doorbell, if the device has only a word of host memory.
  uint64_t lastRung_ = 0;
  std::optional<Completions::Failed> failed_;  ///< Kept, since the ping is for its peer.
  Peer::Ping ping_;
  std::once_flag halting_;
  std::atomic<bool> isHalted_ = false;  ///< Orders nothing.

  std::mutex peersMutex_;
  std::list<Peer*> peers_;
  std::optional<ProgressThread> progressThread_;
};

}  // namespace weft::detail::ib
