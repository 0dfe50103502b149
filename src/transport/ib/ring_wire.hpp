#pragma once

#include "transport/ib/verbs/send_queue.hpp"
#include "transport/tcp/wire.hpp"

namespace weft::detail::ib {

/// Where one end of a `RingWire` takes bytes.
struct RingAddress {
  uint64_t address;
  uint32_t key;
  uint32_t receives;
};

/// A stream's bytes as RDMA writes into a ring at the other end, each with its length as the immediate. The receiver
/// writes back how far it has read and how many receives it has posted again, so that neither runs out. The writes
/// stay behind whatever else is in their queue.
class RingWire final : public Wire {
 public:
  /// The queue's pair must be connected.
  explicit RingWire(std::shared_ptr<SendQueue> queue);
  /// Halts the queue, which may still use the rings.
  ~RingWire() override;
  RingWire(const RingWire&) = delete;
  RingWire& operator=(const RingWire&) = delete;

  RingAddress address() const;
  void connect(const RingAddress& remote) { remote_ = remote; }

  const File& wakeUpFile() const override { return wakeUpFile_; }
  Carried send(std::span<const iovec> parts) override;
  Carried receive(std::span<const iovec> parts) override;
  bool checksMemory() const override { return false; }
  bool finish() override { return queue_->completed() == queue_->added() || queue_->hasFailed(); }
  std::string failure() override;

 private:
  /// Both count from the start, and wrap around.
  struct Amount {
    uint32_t bytes = 0;
    uint32_t messages = 0;
  };

  void postReceive();
  void arm();
  void takeMessages();
  bool grantCredit();
  Flow awaitMessage();

  const std::shared_ptr<SendQueue> queue_;
  NicBuffer memory_;  ///< The ring that comes in, the one that goes out, and the peer's credit.
  const File wakeUpFile_;
  RingAddress remote_{};

  Amount sent_;
  Amount arrived_;
  uint32_t bytesRead_ = 0;
  Amount granted_;
  bool isBroken_ = false;
  bool isArmed_ = false;
  Clock::time_point lastUse_;
};

}  // namespace weft::detail::ib
