#pragma once

#include <weft/device/pipe.hpp>

namespace weft::detail {

/// Shares a rank's memory for pipes among its links to other islands.
class PipeShapes {
 public:
  PipeShapes(bool onGpu, uint32_t maxBlocks, uint32_t tcpStreams)
      : onGpu_(onGpu), maxBlocks_(maxBlocks), tcpStreams_(tcpStreams) {}

  /// For the pipes that are being opened, on one of so many `links` that share a budget. The two ends get the same, but
  /// for the number of slots over RDMA.
  PipeShape take(PipeKind kind, int links, bool hasRdma);

 private:
  PipeShape agreedShape(PipeKind kind, int links, bool hasRdma) const;

  const bool onGpu_;
  const uint32_t maxBlocks_;
  const uint32_t tcpStreams_;
  uint64_t spareBytes_ = 128 << 20;
};

}  // namespace weft::detail
