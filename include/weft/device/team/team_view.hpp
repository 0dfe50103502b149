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

  /// What a peer says of the call that it is making.
  struct alignas(128) CallHeader {
    enum Word { kSignature, kWindow, kOffset, kParameters, kWords };
    LL16Packet words[kWords];
  };

  /// What only the owner touches. It takes atomics, so it is always in the owner's own memory; see `TeamView::local`.
  struct Local {
    Progress progress;      ///< Of collective kernels, each of which is an epoch.
    Progress localKernels;  ///< Of the other kernels.
    struct alignas(128) BlockCount {
      uint64_t barriers;  ///< Those that the block has come to.
    } blocks[kMaxBlocks];
    /// Reads of one line of host memory go one after the other, so there the first block passes the headers on.
    CallHeader headers[2][kMaxRanks];
  };

  /// The latest barrier that a GPU's host has come to, for a collective that has no kernel.
  struct alignas(128) HostBarrier {
    uint64_t number;  ///< Written last.
    uint64_t signature;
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
  VectorSet vectors;
  bool hasIndependentMessages;
  bool isInHostMemory;  ///< The link is `TeamShape::Link::HostMemory`, so the scratch takes no atomics.
  Scratch* own;
  Scratch::Local* local;  ///< That of `own`, unless the scratch is in host memory.
  uint64_t* faulted;
  HoldFlags* hold;  ///< Null unless a fault holds the stream.
  Scratch* scratch[kMaxRanks];
  const PeerStatus* status[kMaxRanks];

  WEFT_DEVICE_INLINE Watch watch(int peer) const { return {status[peer], faulted}; }

  /// `offset` is from `Launcher::offsetOf`.
  template <class T>
  static WEFT_DEVICE_INLINE T* workspaceIn(Scratch* scratch, uint64_t offset) {
    return reinterpret_cast<T*>(reinterpret_cast<char*>(scratch) + offset);
  }
};

/// Lets kernels of one call that are independent of each other run side by side in one stream, on Hopper and later. The
/// first kernel of a call must not start early, nor its last.
struct Overlap {
  /// It starts once the kernel before it lets it, and does not end before that one.
  bool startsEarly : 1;
  /// The next kernel, if it starts early, may do so as this one starts. Else it may once this one has done its work.
  bool letsNextStart : 1;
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
  Overlap overlap;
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
