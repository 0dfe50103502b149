#pragma once

#include "transport/tcp/stream_carrier.hpp"

namespace weft::detail {

/// `CudaIpc` and `SharedMemory`: a peer on this host. Each operation takes the shortest route to its memory: the
/// calling thread, a GPU's queue, or a stream to the owner for what cannot be reached from here. One that changes the
/// route starts only once those before it are complete.
class LocalCarrier final : public Carrier {
 public:
  LocalCarrier(Peer& peer, Transport transport, Device device);

  std::optional<Ticket> tryStart(const Operation& operation) override;
  void dispatch() override;
  Ticket latest() override;
  bool reached(Ticket ticket) override;
  void stop() override;
  std::unique_ptr<PipeHandshake> startHandshake(uint32_t number, bool dials, ByteView message) override {
    return startSocketHandshake(peer_, number, dials, message);
  }

 private:
  const std::shared_ptr<GpuQueue>& gpuFor(const Operation& operation) const;
  std::optional<Ticket> tryOnGpu(const std::shared_ptr<GpuQueue>& gpu, const Operation& operation);
  std::optional<Ticket> tryThroughOwner(const Operation& operation);
  Ticket count(Ticket onRoute);
  bool reachedOnRoute(Ticket ticket);
  bool settle();

  Peer& peer_;
  const bool carriesGpuMemory_;
  const bool mayAttach_;
  const std::shared_ptr<GpuQueue> ownGpu_;

  std::mutex mutex_;
  std::unique_ptr<StreamCarrier> stream_;  ///< Opened when first needed.
  /// Operations after `settled_` are in this queue, or if it is null in the stream.
  std::shared_ptr<GpuQueue> gpuInUse_;
  Ticket settled_ = 0;
  Ticket latest_ = 0;
  Ticket shift_ = 0;  ///< From their tickets there to ours, modulo 2^64.
};

}  // namespace weft::detail
