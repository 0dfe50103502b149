#pragma once

// The arguments that every kernel of a team gets, and the memory that they point to.

#include <weft/device/team/reduce_op.hpp>
#include <weft/memory_channel_device.hpp>

namespace weft::detail {

/// In an island: ranks that map each other's memory. Kernels know no others, and number these from 0.
inline constexpr int kMaxRanks = 16;
inline constexpr uint32_t kMaxBlocks = 256;

/// The start of each rank's memory for collectives, which all its peers map. The algorithms' workspaces follow it.
///
/// A rank finishes a call only after every peer has begun it, so nobody is more than one call ahead. Headers and
/// packets are written without asking, and therefore come in two halves, used in turn.
struct alignas(256) Scratch {
  static constexpr uint32_t kPackets = (4 << 20) / sizeof(LL16Packet);

  /// The counters live here, not on the host, so that a replayed graph sees fresh ones.
  struct alignas(128) Progress {
    /// The blocks of a call add up to one unit as they finish, so none needs to know that it is the last.
    static constexpr uint64_t kCallUnit = 1024;

    uint64_t launched;  ///< Units of calls that the host started itself...
    uint64_t replayed;  ///< ...and of those in graphs.
    uint64_t running;   ///< The number of the latest call to begin.
    uint64_t gated;     ///< The same for a call's gate.
    uint64_t election;  ///< Elects the block that cleans up after a call.
  };

  /// What only the owner touches. It takes atomics, so it is always in the owner's own memory; see `TeamView::local`.
  struct Local {
    Progress progress;                      ///< Of collective kernels, each of which is an epoch.
    Progress localKernels;                  ///< Of the other kernels.
    uint64_t taken[kMaxBlocks][kMaxRanks];  ///< The signals that each block has taken from its `Semaphores`.
  };

  /// The latest barrier that a GPU's host has come to, for a collective that has no kernel.
  struct alignas(128) HostBarrier {
    uint64_t number;  ///< Written last.
    uint64_t signature;
  };

  /// What a peer says of the call that it is making.
  struct alignas(128) CallHeader {
    enum Word { kSignature, kWindow, kOffset, kParameters, kWords };
    LL16Packet words[kWords];
  };

  /// One block's semaphores with the same block of each peer. Peers only store here, since PCIe has no atomics.
  struct alignas(128) Semaphores {
    enum Word { kPoison, kBarriers };
    uint64_t inbound[kMaxRanks][2];
  };

  Local local;
  /// Set by a peer, to its rank plus 1, before it poisons or gives up a buffer that this rank may be using.
  alignas(128) uint64_t abortFlag;
  HostBarrier hostBarrier;
  uint64_t proofs[kMaxRanks][8];  ///< What each peer writes as the team forms, to prove its mapping.
  CallHeader headers[2][kMaxRanks];
  Semaphores semaphores[kMaxBlocks];
  LL16Packet packets[2][kPackets];  ///< They never hold anything else, so stale data cannot pass for a flag.
};

static_assert(kMaxBlocks <= Scratch::Progress::kCallUnit);

/// What a failed kernel and its host tell each other, in host memory. Neither flag orders anything.
struct HoldFlags {
  uint64_t isHolding;
  uint64_t isReleased;
};

/// In the order of `WEFT_CPU_VECTORS`'s choices.
enum class VectorSet : uint8_t { Baseline, Avx2, Avx512 };

/// One rank's addresses of its island's scratch, and its watches on the members.
struct TeamView {
  int rank;
  int size;
  Scratch* own;
  Scratch::Local* local;  ///< That of `own`, unless the scratch is in host memory.
  uint64_t* faulted;
  HoldFlags* hold;  ///< Null unless a fault holds the stream.
  Scratch* scratch[kMaxRanks];
  const PeerStatus* status[kMaxRanks];
  VectorSet vectors;
  bool hasIndependentMessages;
  bool isInHostMemory;  ///< The link is `TeamShape::Link::HostMemory`, so the scratch takes no atomics.

  WEFT_DEVICE_INLINE Watch watch(int peer) const { return {status[peer], faulted}; }

  /// `offset` is from `Launcher::offsetOf`.
  template <class T>
  static WEFT_DEVICE_INLINE T* workspaceIn(Scratch* scratch, uint64_t offset) {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(scratch) + offset);
  }

  /// Takes the signals of the same block of `peer`. Only `setAbortFlags` poisons it: a block signals only while its own
  /// part is sound.
  WEFT_DEVICE_INLINE Host2DeviceSemaphoreDeviceHandle semaphoreWith(int peer, uint32_t block) const {
    return {own->semaphores[block].inbound[peer], &local->taken[block][peer], watch(peer)};
  }
  /// A block takes the peer's signal after each of its own, so the count of those that it has taken numbers them.
  WEFT_DEVICE_INLINE void signal(int peer, uint32_t block) const {
    if (isSilenced(watch(peer))) return;
    const uint64_t number = loadInBlock(&local->taken[block][peer]) + 1;
    // Pairs with the acquire in the peer's wait.
    storeRelease(&scratch[peer]->semaphores[block].inbound[rank][Scratch::Semaphores::kBarriers], number);
  }
};

struct KernelCall {
  const char* in;
  char* out;  ///< What a fault poisons. May be null.
  uint64_t bytes;
  /// Equal on all ranks that make the same call.
  uint64_t signature;
  Rule rule;
  DataType type;
  bool captured;
  /// The host knows of a fault, so all that is left to do is to poison the output.
  bool hasFailed;
  /// Whether this rank's input is multiplied by a scalar: the one at the address, or if that is null the one in the
  /// bits.
  bool scales;
  const char* scalarAddress;
  uint64_t scalarBits;
  /// The counters of a `LocalKernel`. Independent messages each have their own.
  Scratch::Progress* localProgress;

  template <class Stored>
  WEFT_DEVICE_INLINE Stored scalar() const {
    return scalarAddress != nullptr ? loadBytes<Stored>(scalarAddress, sizeof(Stored))
                                    : static_cast<Stored>(scalarBits);
  }
};

/// Where a call's input lies in registered memory.
struct Placement {
  uint64_t window;  ///< Its id, or 0 for none.
  uint64_t offset;
  /// Where each rank's part of that window is mapped.
  const char* base[kMaxRanks];
};

struct Move {
  char* to;
  const char* from;
  uint32_t bytes;
};

enum class Toward { Scratch, Output };

/// Stands in for the arithmetic where a kernel only copies.
struct NoMath {
  static constexpr bool kReduces = false;

  WEFT_DEVICE_INLINE NoMath(const TeamView& /*team*/, const KernelCall& /*call*/) {}
};

/// How many ranks a thread deals with at once, where `kRanks` is their number or 0 for any.
template <int kRanks>
inline constexpr int kBatch = kRanks != 0 ? kRanks : 4;

}  // namespace weft::detail
