#pragma once

// What the host sets up for a team of a symmetric heap, and what its members write to each other.

#include <weft/device/heap_call.hpp>
#include <weft/device/packet.hpp>

namespace weft::detail {

/// A member's part of the heap's tail for one team. A member ends an epoch only once all have begun it, so nobody is
/// more than one ahead. All of this is written without asking, and therefore comes in two halves, used in turn.
struct alignas(128) HeapTeamSpace {
  /// In a round of an epoch, a member hears from up to `kRadix - 1` others.
  static constexpr uint32_t kRadix = 16;
  static constexpr uint32_t kRounds = 4;
  static constexpr uint32_t kPackets = (64 << 10) / sizeof(LL16Packet);
  static constexpr uint32_t kInboxBytes = 128 << 10;
  /// The inbox holds a `Range` from each.
  static constexpr int kMostMembers = kInboxBytes / 16;

  /// Each word has a flag of its own in its top two bits, so they may land in any order.
  struct Header {
    uint64_t signature;
    uint64_t output;  ///< Where that lies in the heap.
  };

  /// Where a member wants its part of an `allToAllV`.
  struct Range {
    uint64_t offset;
    uint64_t bytes;
  };

  Header headers[2][kRounds][kRadix];
  LL16Packet packets[2][kPackets];
  char inbox[2][kInboxBytes];
};

struct HeapMember {
  int rank;        ///< In the heap.
  uint32_t space;  ///< Which of that rank's `HeapTeamSpace`s is the team's.
};

/// One operand of a reduction, in the order in which `Team` takes them.
struct ReductionTerm {
  /// The most results that wait for each other: those of a tree over `kMostMembers` islands.
  static constexpr int kMostPending = 16;

  uint16_t member;
  bool endsIsland;
  uint8_t joins;  ///< So many times the island's result is then reduced with the latest one that waits.
};

/// In the device's own memory.
struct alignas(128) HeapTeamState {
  /// No two teams of a heap get the same.
  static uint64_t idOf(uint32_t slot, uint64_t teamsBefore) { return teamsBefore << 16U | (slot + 1); }
  WEFT_DEVICE_INLINE static uint32_t slotOf(uint64_t id) { return static_cast<uint16_t>(id - 1); }

  uint64_t id;  ///< 0 while no team has this slot.
  uint64_t epochs;
  int rank;
  int size;
  bool takesPackets;  ///< All members map each other, and `spaces` has them all.
  const HeapMember* members;
  const ReductionTerm* terms;  ///< Null for one island.
  HeapTeamSpace* own;
  HeapTeamSpace* spaces[HeapTeamSpace::kRadix];
  alignas(128) uint64_t isInCall;
};

}  // namespace weft::detail
