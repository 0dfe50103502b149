#pragma once

// The steps that the one-shot and the two-shot all-reduce are made of.

#include <weft/device/team/packet_call.hpp>

#include "algorithms/common/launch.hpp"

namespace weft::detail {

/// One thread's part in a call. A message is cut into 8-byte words, each of which fills a packet. Where `Math` has a
/// fixed number of ranks, the buffers are whole, aligned words, and not empty.
template <class Math>
class PacketSteps {
 public:
  WEFT_DEVICE_INLINE PacketSteps(const TeamView& team, const KernelCall& call, const Math& math)
      : team_(team),
        call_(call),
        math_(math),
        // The first input is asked for before the epoch, so that both loads are under way together.
        firstWord_(loadUnscaled(Block::movers().first)),
        epoch_(Epoch::begin(team, call)) {}

  /// Checks the call, while the other threads run `moveData(portion)`.
  template <class MoveData>
  WEFT_DEVICE_INLINE bool run(MoveData moveData) const {
    return runPacketCall(team_, call_, epoch_, moveData);
  }

  WEFT_DEVICE_INLINE Epoch epoch() const { return epoch_; }
  WEFT_DEVICE_INLINE int rank() const { return team_.rank; }
  WEFT_DEVICE_INLINE int ranks() const { return Math::kRanks != 0 ? Math::kRanks : team_.size; }
  WEFT_DEVICE_INLINE uint32_t bytes() const { return static_cast<uint32_t>(call_.bytes); }
  WEFT_DEVICE_INLINE uint32_t wordCount() const { return divideUp<uint32_t>(bytes(), sizeof(uint2)); }
  WEFT_DEVICE_INLINE uint32_t sliceWords() const { return divideUp<uint32_t>(wordCount(), ranks()); }

  WEFT_DEVICE_INLINE uint2 load(uint32_t word) const { return math_.scaled(call_, loadUnscaled(word)); }
  // Words beyond the message pad the last slices: they are never stored.
  WEFT_DEVICE_INLINE uint2 loadUnscaled(uint32_t word) const {
    if constexpr (kWholeWords) return reinterpret_cast<const uint2*>(call_.in)[smaller(word, wordCount() - 1)];
    if (word >= wordCount()) return {};
    const uint32_t at = word * sizeof(uint2);
    return loadBytes<uint2>(call_.in + at, bytes() - at);
  }
  WEFT_DEVICE_INLINE void store(uint32_t word, uint2 value) const {
    if (word >= wordCount()) return;
    if constexpr (kWholeWords) {
      reinterpret_cast<uint2*>(call_.out)[word] = value;
    } else {
      const uint32_t at = word * sizeof(uint2);
      storeBytes(call_.out + at, bytes() - at, value);
    }
  }

  WEFT_DEVICE_INLINE void send(int peer, uint32_t place, uint2 word) const {
    if (peer != team_.rank) team_.scratch[peer]->packets[epoch_.half()][place].write(word, epoch_.flag());
  }

  WEFT_DEVICE_INLINE void broadcast(uint32_t place, uint2 word) const {
    WEFT_UNROLL
    for (int peer = 0; peer < ranks(); ++peer) send(peer, place, word);
  }

  /// Sends word `i` of each slice to the rank that reduces it.
  WEFT_DEVICE_INLINE void scatterColumn(uint32_t i, uint32_t slice) const {
    for (int first = 0; first < ranks(); first += kAtOnce) {
      uint2 words[kAtOnce] = {};
      WEFT_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k < ranks()) words[k] = loadUnscaled((first + k) * slice + i);
      }
      WEFT_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k < ranks()) send(first + k, team_.rank * slice + i, math_.scaled(call_, words[k]));
      }
    }
  }

  /// Waits for a packet from each peer, `stride` apart from `place` on, and calls `take(rank, word)` for all ranks in
  /// their order. This rank's own word is junk.
  template <class Take>
  WEFT_DEVICE_INLINE bool receiveColumn(uint32_t place, uint32_t stride, Take take) const {
    const auto isPeer = [&](int rank) { return rank != team_.rank; };
    // A miss reads its whole group again, and with larger ones that crowds out the stores that are awaited.
    constexpr int kGroup = smaller(kAtOnce, kPacketGroup);
    for (int first = 0; first < ranks(); first += kGroup) {
      uint2 words[kGroup];
      if (!awaitPackets(team_, call_, epoch_, ranks(), first, place, stride, isPeer, words)) return false;
      WEFT_UNROLL
      for (int k = 0; k < kGroup; ++k) {
        if (first + k < ranks()) take(first + k, words[k]);
      }
    }
    return true;
  }

  /// Replaces this rank's value with the result.
  WEFT_DEVICE_INLINE bool reduceColumn(uint32_t place, uint32_t stride, uint2& own) const {
    typename Math::template Partial<uint2> partial(math_);
    const auto add = [&](int rank, uint2 word) { partial.add(rank, rank == team_.rank ? own : word); };
    if (!receiveColumn(place, stride, add)) return false;
    own = partial.result();
    return true;
  }

  /// Sends this thread's words to every peer, reduces them, and calls `take(word, result)` for each.
  template <class Take>
  WEFT_DEVICE_INLINE bool reduceAll(Portion mine, Take take) const {
    const uint32_t words = wordCount();
    if (mine.first >= words) return true;
    uint2 word = math_.scaled(call_, firstWord_);
    broadcast(rank() * words + mine.first, word);
    WEFT_NO_UNROLL
    for (uint32_t i = mine.first + mine.step; i < words; i += mine.step) broadcast(rank() * words + i, load(i));

    WEFT_NO_UNROLL
    for (uint32_t i = mine.first;; word = load(i)) {
      if (!reduceColumn(i, words, word)) return false;
      take(i, word);
      i += mine.step;
      if (i >= words) return true;
    }
  }

  /// The same where each rank reduces one slice, and gets only that.
  template <class Take>
  WEFT_DEVICE_INLINE bool reduceOwnSlice(Portion mine, Take take) const {
    const uint32_t slice = sliceWords();
    const uint32_t ownSlice = rank() * slice;
    WEFT_NO_UNROLL
    for (uint32_t i = mine.first; i < slice; i += mine.step) scatterColumn(i, slice);
    WEFT_NO_UNROLL
    for (uint32_t i = mine.first; i < slice; i += mine.step) {
      uint2 word = load(ownSlice + i);
      if (!reduceColumn(i, slice, word)) return false;
      take(ownSlice + i, word);
    }
    return true;
  }

 private:
  static constexpr int kAtOnce = kBatch<Math::kRanks>;
  static constexpr bool kWholeWords = Math::kRanks != 0;

  const TeamView& team_;
  const KernelCall& call_;
  const Math& math_;
  const uint2 firstWord_;
  const Epoch epoch_;
};

#if !WEFT_COMPILES_KERNELS

/// The largest message that each of the two takes by default, for teams of up to `ranks`.
///
/// Each limit keeps a rank's traffic, flags included, within 2 MiB or 1.15 times the least possible, so that what is
/// fastest for ranks on one GPU does not flood the links between several.
struct PacketLimits {
  int ranks;
  uint64_t oneShot = 0;
  uint64_t twoShot = 0;

  static PacketLimits of(const TeamShape& shape) {
    static constexpr std::array kOnOneGpu{
        PacketLimits{.ranks = 2, .oneShot = 1000 * kKiB},
        PacketLimits{.ranks = 4, .oneShot = 128 * kKiB, .twoShot = 640 * kKiB},
        PacketLimits{.ranks = 8, .oneShot = 32 * kKiB, .twoShot = 320 * kKiB},
        PacketLimits{.ranks = kMaxRanks, .oneShot = 8 * kKiB, .twoShot = 128 * kKiB},
    };
    // From bench/simulate.cpp. A crossing takes longer there, so fewer of them are worth more traffic.
    static constexpr std::array kOverLinks{
        PacketLimits{.ranks = 2, .oneShot = 1016 * kKiB},
        PacketLimits{.ranks = 4, .oneShot = 180 * kKiB, .twoShot = 676 * kKiB},
        PacketLimits{.ranks = 8, .oneShot = 48 * kKiB, .twoShot = 580 * kKiB},
        PacketLimits{.ranks = kMaxRanks, .oneShot = 20 * kKiB, .twoShot = 540 * kKiB},
    };
    // Packets double the traffic, and each poll crosses PCIe.
    static constexpr std::array kInHostMemory{
        PacketLimits{.ranks = 2, .oneShot = 64 * kKiB},
        PacketLimits{.ranks = 4, .oneShot = 8 * kKiB},
        PacketLimits{.ranks = 8, .oneShot = 4 * kKiB},
        PacketLimits{.ranks = kMaxRanks, .oneShot = 2 * kKiB},
    };
    if (!shape.onGpu) return {};
    using enum TeamShape::Link;
    const auto& limits = shape.link == HostMemory ? kInHostMemory : shape.link == SameGpu ? kOnOneGpu : kOverLinks;
    return *std::ranges::lower_bound(limits, shape.ranks, {}, &PacketLimits::ranks);
  }
};

/// `words` are the most that the threads share in one step.
template <class Kernel>
void launchPackets(Launcher& launcher, const CheckedCall& call, uint64_t words) {
  const TeamShape& shape = launcher.shape();
  const bool isWholeWords = (addressOf(call.in) | addressOf(call.out) | call.bytes) % sizeof(uint2) == 0;
  const bool suitsFixed = isWholeWords && call.bytes > 0 && fixedRanksFor(call, shape.ranks) == shape.ranks;
  launchReducing(launcher, call, packetGrid(shape, words, call.bytes), Kernel{}, suitsFixed ? shape.ranks : 0);
}

#endif

}  // namespace weft::detail
