#pragma once

// A one-way queue of slots between two ranks, in several stripes, each of which belongs to one block at either end. The
// other end is the peer's kernel if the two map each other. If not, it is a thread of this host, the network proxy.

#include <weft/device/fault.hpp>

namespace weft::detail {

inline constexpr uint32_t kMaxPipeStripes = 64;

/// Two ranks have pipes of each kind, so that a collective can pass a message that has not been received yet.
enum class PipeKind : uint8_t { Collective, Message };
inline constexpr uint32_t kPipeKinds = 2;

/// What a stripe's sender writes.
struct alignas(128) PipeHead {
  static constexpr uint32_t kLabels = 16;

  /// Describes the chunk that begins in a slot.
  struct Label {
    uint64_t signature;  ///< Of the call that sent it.
    uint64_t bytes;
  };

  uint64_t filled;  ///< Releases the slots and labels that it counts.
  Label labels[kLabels];
  /// Unless it is null, a CPU's slot is empty and its bytes lie here, in the sender's addresses.
  const char* exposed[kLabels];
};

/// What a stripe's receiver writes.
struct alignas(128) PipeTail {
  uint64_t freed;   ///< Releases the slots that it counts.
  uint64_t wanted;  ///< Tells a network proxy, or a CPU that sends, up to which slot it is being waited for. It orders
                    ///< nothing.
  /// A device tells its network proxy where it waits, at either end: its position plus 1, and its call. They order
  /// nothing, and are here because an inbound pipe's heads may be in GPU memory.
  uint64_t stalledAt;
  uint64_t stalledCall;
};

/// What both ends must agree on. Over RDMA each end has slots of its own, and their numbers may differ.
///
/// A stripe's share of a message goes in chunks, each in consecutive slots. So short slots let a pipe hold many small
/// messages, and do not slow down a large one.
struct PipeShape {
  uint32_t slotBytes;
  uint32_t stripeBytes;  ///< A message takes a stripe for each this many bytes, while there are more stripes.
  uint16_t stripes;
  /// In each stripe; a power of two. Where there are few stripes, each may use the labels of several heads.
  uint8_t slots;
  uint8_t chunkSlots;  ///< The most in one chunk. It is 1 with a network proxy.

  WEFT_DEVICE_INLINE uint32_t stripesFor(uint64_t bytes) const {
    if (bytes >= uint64_t{stripeBytes} * stripes) return stripes;
    return bytes <= stripeBytes ? 1 : divideUp(static_cast<uint32_t>(bytes), stripeBytes);
  }
  WEFT_DEVICE_INLINE uint32_t slotAt(uint64_t position) const { return position & (slots - 1U); }
  WEFT_DEVICE_INLINE uint64_t offsetOf(uint32_t stripe, uint64_t position) const {
    return uint64_t{stripe * slots + slotAt(position)} * slotBytes;
  }
  WEFT_DEVICE_INLINE uint64_t bytes() const { return offsetOf(stripes, 0); }
  /// Among the labels of all heads.
  WEFT_DEVICE_INLINE uint32_t labelOf(uint32_t stripe, uint64_t position) const {
    return stripe * larger<uint32_t>(slots, PipeHead::kLabels) + slotAt(position);
  }
  /// The longest chunk that can begin there. None wraps around.
  WEFT_DEVICE_INLINE uint32_t chunkBytesAt(uint64_t position) const {
    return smaller<uint32_t>(chunkSlots, slots - slotAt(position)) * slotBytes;
  }
};

/// One end. The three arrays have an entry for each stripe.
struct Pipe {
  // For `peer`.
  static constexpr int kOverSocket = -1;
  static constexpr int kOverRdma = -2;

  WEFT_DEVICE_INLINE PipeHead::Label& labelAt(uint32_t stripe, uint64_t position) const {
    const uint32_t label = shape.labelOf(stripe, position);
    return heads[label / PipeHead::kLabels].labels[label % PipeHead::kLabels];
  }

  PipeHead* heads;
  PipeTail* tails;
  uint64_t* positions;  ///< The slots that this end is done with. In its own memory, so that a graph can be replayed.
  char* slots;
  const PeerStatus* status;
  PipeShape shape;
  int peer;  ///< Within the island.
};

}  // namespace weft::detail
