#pragma once

#include "transport/shared_memory/shared_memory_carrier.hpp"

namespace weft::detail {

/// Copies to a peer's mapped memory with a GPU's copy engines, and signals in stream order.
class CudaIpcCarrier final : public Carrier {
 public:
  CudaIpcCarrier(Peer& peer, int gpu, int maxWritesInFlight);
  ~CudaIpcCarrier() override;
  CudaIpcCarrier(const CudaIpcCarrier&) = delete;
  CudaIpcCarrier& operator=(const CudaIpcCarrier&) = delete;

  void write(const Memory& dst, uint64_t dstOffset, const Memory& src, uint64_t srcOffset, uint64_t bytes) override;
  void store(const Memory& dst, uint64_t offset, uint64_t value) override;
  void flush(const Deadline& deadline) override;

 private:
  CopyQueue& queue();
  void hold(std::initializer_list<const Memory*> memories);
  void drain(const Deadline& deadline);
  void drain() { drain(Deadline(peer_.domain().options().timeout)); }
  void writeStaged(const Memory& dst, uint64_t dstOffset, const char* src, uint64_t bytes);

  Peer& peer_;
  const Device device_;
  const int maxWritesInFlight_;
  SharedMemoryCarrier host_;

  std::mutex mutex_;
  /// Made on first use: streams share a few hardware queues, where one that waits holds up the others.
  std::unique_ptr<CopyQueue> queue_;
  int writesInFlight_ = 0;
  /// The mappings that queued work uses, in case the user drops their handles first.
  std::vector<std::shared_ptr<const void>> held_;
};

}  // namespace weft::detail
