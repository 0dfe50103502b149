#pragma once

#include <weft/device/pipe.hpp>

namespace weft::detail {

/// One lane of the two pipes with a peer on another island, as the network proxy sees them: it takes what this rank's
/// device has sent, and brings what that receives. All but the slots is in host memory.
struct PipeLane {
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

/// Carries a lane's slots to the peer and back. No call waits.
class LaneProgress {
 public:
  enum class Outcome { Idle, Moved, Closed };

  virtual ~LaneProgress() = default;
  virtual Outcome advance() = 0;
};

}  // namespace weft::detail
