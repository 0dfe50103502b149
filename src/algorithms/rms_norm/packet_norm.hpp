#pragma once

// The kernel for small calls. A multiprocessor reads too slowly to sum a row of many ranks alone. So all threads share
// the all-reduce's steps, and leave the sums in packets, for which the threads of each row then wait. With two ranks
// those wait for the peer's input instead.

#include "algorithms/all_reduce/packet_steps.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

/// Rows are whole vectors, each of which fills two packets.
template <class Format>
struct PacketNormKernel {
  static constexpr uint32_t kThreads = kMaxPacketThreads;
  static constexpr uint32_t kHeld = 2;
  static constexpr bool kTakesSegments = false;
  static constexpr uint32_t kSparedWarps = 1;
  static constexpr uint32_t kWarps = kThreads / kWarpLanes - kSparedWarps;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const;

  NormArguments arguments;
  bool isTwoShot;
  int exp;

 private:
  /// Starts to load the block's rows into the multiprocessor's cache, since registers are scarce during the wait.
  WEFT_DEVICE_INLINE void prefetchRows([[maybe_unused]] const KernelCall& call,
                                       [[maybe_unused]] bool readsInput) const {
#if WEFT_ON_NVIDIA
    const uint32_t own = (threadIdx.x - kWarpLanes) * kHeld * sizeof(uint4);
    if (own >= arguments.rowBytes) return;
    const auto prefetch = [&](const void* array, uint32_t at) {
      const char* p = static_cast<const char*>(array) + at;
      if (exp == 1) asm volatile("prefetch.global.L1 [%0];" ::"l"(p) : "memory");
    };
    WEFT_NO_UNROLL
    for (uint32_t at = blockIdx.x * arguments.rowBytes + own; at < call.bytes; at += gridDim.x * arguments.rowBytes) {
      if (readsInput) prefetch(call.in, at);
      if (arguments.norm.residual != nullptr) prefetch(arguments.norm.residual, at);
    }
    prefetch(arguments.norm.weight, own);
#endif
  }
};

template <class Format, class Math>
class PacketNormSteps {
 public:
  WEFT_DEVICE_INLINE PacketNormSteps(const TeamView& team, const KernelCall& call,
                                     const PacketNormKernel<Format>& kernel, const Math& math)
      : team_(team), call_(call), kernel_(kernel), steps_(team, call, math) {}

  WEFT_DEVICE_INLINE bool run() const {
    bool ok = steps_.epoch().healthy;
    if (ok && isPair() && Block::moves()) sendRows();
    if (ok && Block::checks()) ok = checkSameNorm(team_, call_, steps_.epoch(), kernel_.arguments);
    if (!isPair()) {
      if (ok && Block::moves()) ok = kernel_.isTwoShot ? sumInTwoShots() : sumInOneShot();
      // Every peer has begun by now, so a wait for a sum cannot blame a rank that only waits too.
      ok = Block::all(ok);
    }
    forEachRow<Row>(kernel_.arguments, [&](const Row& row) {
      row.run(call_, [&](uint32_t segment) {
        Held received{};
        ok = ok && receive(row, segment, received);
        if (isPair())
          addHeld<Format>(received, row.access.template load<Reuse::ByBlock>(call_.in + row.offset(), segment));
        return received;
      });
    });
    return endCall(team_, call_, steps_.epoch(), ok, PoisonNormOutputs{kernel_.arguments});
  }

 private:
  using Row = RowNorm<Format, PacketNormKernel<Format>, Math::kRanks != 0>;
  using Held = typename Row::Held;
  static constexpr uint32_t kHeld = Row::Access::kHeld;

  WEFT_DEVICE_INLINE bool isPair() const { return steps_.ranks() == 2; }
  WEFT_DEVICE_INLINE uint32_t vectors() const { return steps_.bytes() / sizeof(uint4); }
  WEFT_DEVICE_INLINE uint32_t firstVectorOf(const Row& row) const {
    return static_cast<uint32_t>(row.offset()) / sizeof(uint4);
  }

  /// Where the rows' packets begin: behind the inputs that a rank sums. All vectors' first words come before their
  /// second ones, so that a warp reads whole lines.
  WEFT_DEVICE_INLINE uint32_t rowPackets() const {
    if (isPair()) return 0;
    return steps_.ranks() * (kernel_.isTwoShot ? steps_.sliceWords() : steps_.wordCount());
  }
  WEFT_DEVICE_INLINE uint32_t placeOf(uint32_t word) const { return rowPackets() + word % 2 * vectors() + word / 2; }

  WEFT_DEVICE_INLINE void keep(uint32_t word, uint2 sum) const {
    team_.own->packets[steps_.epoch().half()][placeOf(word)].write(sum, steps_.epoch().flag());
  }

  WEFT_DEVICE_INLINE bool sumInOneShot() const {
    return steps_.reduceAll(Block::movers(), [&](uint32_t word, uint2 sum) { keep(word, sum); });
  }

  WEFT_DEVICE_INLINE bool sumInTwoShots() const {
    return steps_.reduceOwnSlice(Block::movers(), [&](uint32_t word, uint2 sum) {
      if (word >= steps_.wordCount()) return;
      steps_.broadcast(placeOf(word), sum);
      keep(word, sum);
    });
  }

  WEFT_DEVICE_INLINE void sendRows() const {
    forEachRow<Row>(kernel_.arguments, [&](const Row& row) {
      WEFT_NO_UNROLL
      for (uint32_t segment = 0; segment <= row.lastSegment(); ++segment) {
        const Held own = row.access.template load<Reuse::ByBlock>(call_.in + row.offset(), segment);
        WEFT_UNROLL
        for (uint32_t i = 0; i < kHeld; ++i) {
          if (!row.access.has(segment, i)) continue;
          const uint32_t vector = firstVectorOf(row) + row.access.threads.vector(segment, i);
          steps_.send(1 - team_.rank, vector, {own.at[i].x, own.at[i].y});
          steps_.send(1 - team_.rank, vectors() + vector, {own.at[i].z, own.at[i].w});
        }
      }
    });
  }

  WEFT_DEVICE_INLINE bool receive(const Row& row, uint32_t segment, Held& held) const {
    if (!row.access.has(segment, 0)) return true;
    const Epoch epoch = steps_.epoch();
    const LL16Packet* packets = team_.own->packets[epoch.half()] + rowPackets();
    uint32_t late = 0;
    const auto arrived = [&] {
      bool hasAll = true;
      // No branch stands between the loads, so they are all under way together.
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i) {
        const bool has = row.access.has(segment, i);
        const uint32_t vector = firstVectorOf(row) + row.access.threads.vector(segment, has ? i : 0);
        uint2 low;
        uint2 high;
        const bool lacksLow = packets[vector].readOnce(epoch.flag(), low);
        const bool lacksHigh = packets[vectors() + vector].readOnce(epoch.flag(), high);
        held.at[i] = has ? uint4{low.x, low.y, high.x, high.y} : uint4{};
        late = lacksLow || lacksHigh ? 2 * vector + (lacksLow ? 0 : 1) : late;
        hasAll = hasAll && !lacksLow && !lacksHigh;
      }
      return hasAll;
    };
    return waitUntil(arrived,
                     [&] { return Stall{team_.watch(senderOf(late)), Awaited::Call, call_.signature, epoch.number}; });
  }

  WEFT_DEVICE_INLINE int senderOf(uint32_t word) const {
    if (isPair()) return 1 - team_.rank;
    return kernel_.isTwoShot ? static_cast<int>(word / steps_.sliceWords()) : team_.rank;
  }

  const TeamView& team_;
  const KernelCall& call_;
  const PacketNormKernel<Format>& kernel_;
  const PacketSteps<Math> steps_;
};

template <class Format>
template <class Math>
WEFT_DEVICE_INLINE bool PacketNormKernel<Format>::operator()(const TeamView& team, const KernelCall& call,
                                                             const Math& math) const {
  prefetchRows(call, (Math::kRanks != 0 ? Math::kRanks : team.size) == 2);
  return PacketNormSteps<Format, Math>(team, call, *this, math).run();
}

}  // namespace weft::detail
