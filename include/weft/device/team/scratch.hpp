#pragma once

#include <weft/device/packet.hpp>
#include <weft/device/pipe.hpp>

namespace weft::detail {

/// In an island: ranks that map each other's memory. Kernels know no others, and number these from 0.
inline constexpr int kMaxRanks = 16;
inline constexpr uint32_t kMaxBlocks = 256;

/// Each rank's memory for collectives, which all its peers map. No part is ever used for another kind of content, so
/// stale data cannot pass for a flag.
///
/// A rank finishes a call only after every peer has begun it, so nobody is more than one call ahead. Parts that are
/// written without asking therefore come in two halves, used in turn.
struct Scratch {
  static constexpr uint32_t kPackets = (4 << 20) / sizeof(LL16Packet);
  static constexpr uint32_t kMirrorBytes = 1 << 20;
  static constexpr uint32_t kStageBytes = 8 << 20;
  static constexpr uint32_t kExchangeBytes = 5 << 20;
  static constexpr uint32_t kResultRegions = 3;
  static constexpr uint32_t kResultRegionBytes = 2 * kExchangeBytes / kResultRegions;
  static constexpr uint32_t kMessagePipeBytes = 16 << 20;
  static constexpr uint32_t kCollectivePipeBytes = 2 * kExchangeBytes;

  /// Touched by the owner alone. The counters live here, not on the host, so that a replayed graph sees fresh ones.
  struct alignas(128) Progress {
    /// The blocks of a call add up to one unit as they finish, so none needs to know that it is the last.
    static constexpr uint64_t kCallUnit = 1024;

    uint64_t launched;  ///< Units of calls that the host started itself...
    uint64_t replayed;  ///< ...and of those in graphs.
    uint64_t running;   ///< The number of the latest call to begin.
    uint64_t gated;     ///< The same for a call's gate.
    uint64_t closer;    ///< Elects the block that cleans up after a call.
  };

  /// The latest time that a GPU's host has come to `Executor::meet`.
  struct alignas(128) Meeting {
    uint64_t number;  ///< Written last.
    uint64_t signature;
  };

  /// What a peer says of the call that it is making.
  struct alignas(128) CallHeader {
    enum Word { kSignature, kWindow, kOffset, kWords };
    LL16Packet words[kWords];
  };

  /// One block's semaphores with the same block of each peer.
  struct alignas(128) Semaphores {
    uint64_t inbound[kMaxRanks][2];
    uint64_t taken[kMaxRanks];
  };

  /// This rank's ends of the two pipes of one kind with one peer.
  struct PipeEnds {
    PipeHead inbound[kMaxPipeLanes];
    PipeTail outbound[kMaxPipeLanes];
    uint64_t received[kMaxPipeLanes];
    uint64_t sent[kMaxPipeLanes];
  };

  Progress progress;      ///< Of collective kernels, each of which is an epoch.
  Progress localKernels;  ///< Of the other kernels.
  /// Set by a peer, to its rank plus 1, before it poisons or gives up a buffer that this rank may be using.
  alignas(128) uint64_t abortFlag;
  Meeting meeting;
  CallHeader headers[2][kMaxRanks];
  Semaphores semaphores[kMaxBlocks];
  LL16Packet packets[2][kPackets];
  /// One region for each rank. A peer's holds its part of the input; on a GPU the owner's holds the result.
  alignas(128) char stage[kStageBytes];
  /// An epoch writes to the last two only once the owner has begun it. Between epochs they are the slots of the pipes
  /// for collectives, which are used only after a barrier and are empty when the collective ends.
  alignas(128) char exchange[4][kExchangeBytes];
  PipeEnds pipes[kPipeKinds][kMaxRanks];
  alignas(128) char messageSlots[kMessagePipeBytes];  ///< The peers share it evenly.
  /// Where a GPU keeps a `TransferTable`'s arrays, if they fit.
  alignas(128) char transferTable[256 << 10];

  // Only the CPU has the rest.
  alignas(128) char mirrors[2][kMirrorBytes];
  /// Where the owner has each peer's part of an exchange, in its own addresses. Its header releases them.
  const char* exposed[kMaxRanks];

  static constexpr size_t bytesOn(bool gpu) { return gpu ? offsetof(Scratch, mirrors) : sizeof(Scratch); }

  /// Where an all-reduce on registered inputs leaves its results for the peers. They have pulled them before anything
  /// of a later call is written there.
  WEFT_DEVICE_INLINE char* results() { return exchange[2]; }

  static WEFT_DEVICE_INLINE constexpr uint32_t regionBytes(int ranks) { return kStageBytes / ranks / 4096 * 4096; }
};

static_assert(kMaxBlocks <= Scratch::Progress::kCallUnit);

}  // namespace weft::detail
