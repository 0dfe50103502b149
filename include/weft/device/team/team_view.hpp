#pragma once

// The arguments of a collective, as a kernel gets them.

#include <weft/device/memory_channel.hpp>
#include <weft/device/team/rule.hpp>
#include <weft/device/team/scratch.hpp>

namespace weft::detail {

/// What a failed kernel and its host tell each other, in host memory. Neither flag orders anything.
struct HoldFlags {
  uint64_t isHolding;
  uint64_t isReleased;
};

/// The memory channels from one rank to its peers' scratch, without the fields that they have in common.
struct TeamView {
  int rank;
  int size;
  Scratch* own;
  uint64_t* faulted;
  HoldFlags* hold;  ///< Null unless a fault holds the stream.
  Scratch* scratch[kMaxRanks];
  const PeerStatus* status[kMaxRanks];

  WEFT_DEVICE_INLINE Watch watch(int peer) const { return {status[peer], faulted}; }

  /// The channel to `peer`, with a semaphore for this block alone. Only `setAbortFlags` poisons it: a block signals
  /// only while its own part is sound.
  WEFT_DEVICE_INLINE BaseMemoryChannelDeviceHandle channel(int peer, uint32_t block) const {
    Scratch::Semaphores& local = own->semaphores[block];
    return {
        {{local.inbound[peer], &local.taken[peer], watch(peer)}, &scratch[peer]->semaphores[block].inbound[rank][1]}};
  }
};

struct Call {
  const char* in;
  char* out;  ///< May be null.
  uint64_t bytes;
  /// Equal on all ranks that make the same call.
  uint64_t signature;
  Rule rule;
  /// In the bulk algorithm, what one block of one rank reduces in one round.
  uint32_t sliceBytes;
  bool captured;
  /// The host knows of a fault, so all that is left to do is to poison the output.
  bool hasFailed;
};

/// Where a call's input lies in registered memory.
struct Placement {
  uint64_t window;  ///< Its id, or 0 for none.
  uint64_t offset;
  /// Where each rank's part of that window is mapped.
  const char* base[kMaxRanks];
  /// For an all-reduce that reads the peers' inputs, in place of the call's.
  uint32_t sliceBytes;
};

struct Move {
  char* to;
  const char* from;
  uint32_t bytes;
};

enum class Toward { Scratch, Output };

/// Stands in for the arithmetic where a protocol only copies.
struct NoMath {
  static constexpr bool kReduces = false;
};

/// How many ranks a thread deals with at once, where `kRanks` is their number or 0 for any.
template <int kRanks>
inline constexpr int kBatch = kRanks != 0 ? kRanks : 4;

}  // namespace weft::detail
