#pragma once

// A one-way queue of slots between two ranks, in several lanes, each of which belongs to one block at either end. The
// other end is the peer's kernel if the two map each other. If not, it is a thread of this host, the relay.

#include <weft/device/fault.hpp>

namespace weft::detail {

inline constexpr uint32_t kMaxPipeLanes = 64;
inline constexpr uint32_t kMaxPipeSlots = 4;

/// What a lane's sender writes.
struct alignas(128) PipeHead {
  struct Label {
    uint64_t signature;  ///< Of the call that sent it.
    uint64_t bytes;
  };

  uint64_t filled;  ///< Releases the slots and labels that it counts.
  Label labels[kMaxPipeSlots];
  /// Unless it is null, a CPU's slot is empty and its bytes lie here, in the sender's addresses.
  const char* lent[kMaxPipeSlots];
};

/// What a lane's receiver writes.
struct alignas(128) PipeTail {
  uint64_t freed;   ///< Releases the slots that it counts.
  uint64_t wanted;  ///< Tells a relay up to which slot it is being waited for. It orders nothing.
};

/// What both ends must agree on.
struct PipeShape {
  uint32_t slotBytes;
  uint32_t leastShare;  ///< A message takes another lane for each time that it has this many bytes.
  uint16_t lanes;
  uint16_t slots;  ///< In each lane; a power of two.

  WEFT_DEVICE_INLINE uint32_t lanesFor(uint64_t bytes) const {
    return bytes >= uint64_t{leastShare} * lanes ? lanes : larger(static_cast<uint32_t>(bytes) / leastShare, 1U);
  }
  WEFT_DEVICE_INLINE uint32_t slotAt(uint64_t position) const { return position & (slots - 1U); }
  WEFT_DEVICE_INLINE uint64_t offsetOf(uint32_t lane, uint64_t position) const {
    return uint64_t{lane * slots + slotAt(position)} * slotBytes;
  }
  WEFT_DEVICE_INLINE uint64_t bytes() const { return offsetOf(lanes, 0); }
};

/// One end. The three arrays have an entry for each lane.
struct Pipe {
  // For `peer`.
  static constexpr int kOverSocket = -1;
  static constexpr int kOverRdma = -2;

  PipeHead* heads;
  PipeTail* tails;
  uint64_t* positions;  ///< The slots that this end is done with. In its own memory, so that a graph can be replayed.
  char* slots;
  const PeerStatus* status;
  PipeShape shape;
  int peer;  ///< Within the island.
};

}  // namespace weft::detail
