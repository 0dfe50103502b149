#pragma once

#include <weft/device_type.hpp>

#include "transport/ib/verbs/port.hpp"

namespace weft::detail::ib {

/// A verbs parent domain, through which the NIC's library gets one queue pair's memory from us, where a device can
/// reach it. Its thread domain gives that pair a doorbell of its own.
class QueueMemory {
 public:
  QueueMemory(const Port& port, Device device);
  QueueMemory(const QueueMemory&) = delete;
  QueueMemory& operator=(const QueueMemory&) = delete;

  ibv_pd* domain() const { return domain_.get(); }
  /// Zeroed, and in the same place as the completion queue, so that the NIC's writes to the two keep their order.
  std::shared_ptr<void> allocateBesideCompletions(size_t bytes) const;

  bool sendsFromGpu() const { return sendsFromGpu_; }
  /// For a NIC that turns out not to reach the GPU's memory by its address.
  void sendFromHost() { sendsFromGpu_ = false; }

 private:
  static void* allocate(ibv_pd* domain, void* self, size_t bytes, size_t alignment, uint64_t purpose) noexcept;
  static void release(ibv_pd* domain, void* self, void* start, uint64_t purpose) noexcept;

  const Device device_;
  bool sendsFromGpu_;
  const bool completesOnGpu_;
  std::map<void*, std::shared_ptr<void>> blocks_;
  Owned<ibv_td> thread_;
  Owned<ibv_pd> domain_;
};

}  // namespace weft::detail::ib
