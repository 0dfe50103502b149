#pragma once

// Pinned memory between sockets and GPUs: one small pool for all streams of the process.

#include "platform/gpu_queue.hpp"

namespace weft::detail {

/// Room for one frame's bytes. It returns to the pool once it is dropped and the GPU is done with it.
class StagingSlot {
 public:
  enum class Use { Send, Receive };

  /// Pins the pool now, so that no transfer has to.
  static void preparePool(Device gpu);
  /// Nothing if all are busy. Senders never get the last ones: they may wait for a peer, which may wait for us to
  /// receive.
  static std::optional<StagingSlot> take(Use use, const std::shared_ptr<GpuQueue>& gpu);

  StagingSlot(StagingSlot&& other) noexcept;
  StagingSlot& operator=(StagingSlot other) noexcept;
  ~StagingSlot();

  char* data() const { return data_; }
  /// Starts copies to or from this slot.
  Ticket copy(std::span<const Copy> copies, GpuQueue::Means means) { return ticket_ = gpu_->copy(copies, means); }
  bool isCopied() const { return gpu_->reached(ticket_); }

 private:
  StagingSlot(char* data, Use use, std::shared_ptr<GpuQueue> gpu) : data_(data), use_(use), gpu_(std::move(gpu)) {}

  char* data_;
  Use use_;
  std::shared_ptr<GpuQueue> gpu_;
  Ticket ticket_ = 0;
};

}  // namespace weft::detail
