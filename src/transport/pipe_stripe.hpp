#pragma once

// What a transport does for pipes between hosts. No call here waits for the peer or calls the GPU runtime.

#include <weft/device/pipe.hpp>

#include "transport/carrier.hpp"

namespace weft::detail {

/// One stripe of the two pipes with a peer. The host sends what the device has put in the outbound one, and fills the
/// inbound one. All but the slots is in host memory.
struct PipeStripe {
  struct Side {
    PipeHead& head;
    PipeTail& tail;
    char* slots;
  };

  uint32_t index;
  PipeShape shape;
  Side outbound;
  Side inbound;

  char* slotOf(const Side& side, uint64_t position) const { return side.slots + shape.offsetOf(index, position); }
  PipeHead::Label& labelOf(const Side& side, uint64_t position) const {
    return side.head.labels[shape.slotAt(position)];
  }
};

/// Carries a stripe's slots to the peer and back.
class StripeProgress {
 public:
  virtual ~StripeProgress() = default;
  virtual Flow advance() = 0;
};

/// Exchanges one message with the peer. Once it is done, each end watches the other, so either may leave.
class PipeHandshake {
 public:
  virtual ~PipeHandshake() = default;
  /// `Moved` once it is done, and `Closed` if it has failed.
  virtual Flow advance() = 0;
  /// After a failure: completes a sentence about the peer.
  virtual std::string failure() = 0;
  /// Once it is done: the peer's message.
  virtual ByteView answer() const = 0;
  /// Once it is done, for a carrier without RDMA: carries a stripe the way that the handshake went.
  virtual std::unique_ptr<StripeProgress> carry(const PipeStripe& stripe) = 0;
};

}  // namespace weft::detail
