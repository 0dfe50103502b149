#include "team/network/pipe_shapes.hpp"

#include "algorithms/hierarchical/schedule.hpp"
#include "channel/pipe/remote_pipes.hpp"

namespace weft::detail {

/// A rank's few partners in collectives get full-sized pipes. It may need a link to every other rank too, so those
/// share a memory budget.
PipeShape PipeShapes::agreedShape(PipeKind kind, int links, bool hasRdma) const {
  constexpr uint64_t kBudget = 256 << 20;
  constexpr uint32_t kLeastSlot = 4 << 10;
  constexpr uint32_t kSlot = 128 << 10;
  constexpr uint8_t kSlots = 4;
  static_assert(kMaxWholeBytes <= (kSlots - 1) * kSlot, "a whole message and the call check fit in a stripe");
  const uint32_t stripes = hasRdma ? RemotePipes::kMaxStripes : tcpStreams_;
  // The CPU has one stripe, so its slots can be longer, which saves system calls.
  PipeShape shape{.slotBytes = onGpu_ ? kSlot : 4 * kSlot,
                  .stripeBytes = hasRdma ? 32U << 10 : 64U << 10,
                  .stripes = static_cast<uint16_t>(inPairs(std::min(stripes, maxBlocks_))),
                  .slots = kSlots,
                  .chunkSlots = 1};
  while (2 * shape.bytes() * links > kBudget && shape.slotBytes > kLeastSlot) {
    if (shape.stripes > 1) {
      shape.stripes /= 2;
    } else {
      shape.slotBytes /= 2;
    }
  }
  // The same memory holds eight messages. And a NIC stands still while a GPU fills its first slot and empties its last.
  if (kind == PipeKind::Message || (hasRdma && onGpu_)) {
    shape.slots *= 2;
    shape.slotBytes /= 2;
  }
  return shape;
}

/// Most ranks of a large team open few of their possible links, so those that are opened get more slots while a spare
/// budget lasts.
PipeShape PipeShapes::take(PipeKind kind, int links, bool hasRdma) {
  // Twice what 400 Gb/s moves in 10 µs, since the receiver grants half of its slots at a time.
  constexpr uint64_t kEnoughBytes = 1 << 20;
  PipeShape shape = agreedShape(kind, links, hasRdma);
  while (hasRdma && shape.bytes() < kEnoughBytes && 2 * shape.bytes() <= spareBytes_ &&
         2U * shape.slots * shape.stripes <= RemotePipes::kMaxSlots) {
    spareBytes_ -= 2 * shape.bytes();
    shape.slots *= 2;
  }
  return shape;
}

}  // namespace weft::detail
