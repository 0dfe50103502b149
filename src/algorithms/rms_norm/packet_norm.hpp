#pragma once

// The kernels for small calls. Rows are whole vectors, each of which fills two packets. The first words of all vectors
// come before the second ones, so that a warp reads whole lines. A block's first warp checks the call.

#include "algorithms/all_reduce/packet_steps.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

/// The packets of a thread's part of a row.
template <class Part>
class PartPackets {
 public:
  WEFT_DEVICE_INLINE PartPackets(const KernelCall& call, uint64_t row, Part part)
      : call_(call), part_(part), first_((static_cast<uint32_t>(row) + part.offset) / kVectorBytes) {}

  WEFT_DEVICE_INLINE void send(LL16Packet* packets, Epoch epoch, const typename Part::Held& held) const {
    LL16Packet* low = packets + first_;
    LL16Packet* high = low + vectors();
    WEFT_UNROLL
    for (uint32_t i = 0; i < Part::kHeld; ++i) {
      if (!part_.has(i)) continue;
      low[i * kRowLanes].write(uint2{held.at[i].x, held.at[i].y}, epoch.flag());
      high[i * kRowLanes].write(uint2{held.at[i].z, held.at[i].w}, epoch.flag());
    }
  }

  /// `senderOf(word)` is the rank that a word of the call comes from.
  template <class SenderOf>
  WEFT_DEVICE_INLINE bool receive(const TeamView& team, const LL16Packet* packets, Epoch epoch,
                                  typename Part::Held& held, SenderOf senderOf) const {
    if (!part_.has(0)) return true;
    uint32_t late = 0;
    const auto arrived = [&] {
      bool hasAll = true;
      // No branch stands between the loads, so they are all under way together.
      WEFT_UNROLL
      for (uint32_t i = 0; i < Part::kHeld; ++i) {
        const uint32_t place = first_ + (part_.has(i) ? i * kRowLanes : 0);
        uint2 low;
        uint2 high;
        const bool lacksLow = packets[place].readOnce(epoch.flag(), low);
        const bool lacksHigh = packets[vectors() + place].readOnce(epoch.flag(), high);
        held.at[i] = part_.has(i) ? uint4{low.x, low.y, high.x, high.y} : uint4{};
        late = lacksLow || lacksHigh ? 2 * place + (lacksLow ? 0 : 1) : late;
        hasAll = hasAll && !lacksLow && !lacksHigh;
      }
      return hasAll;
    };
    return waitUntil(arrived,
                     [&] { return Stall{team.watch(senderOf(late)), Awaited::Call, call_.signature, epoch.number}; });
  }

 private:
  static constexpr uint32_t kVectorBytes = sizeof(uint4);

  WEFT_DEVICE_INLINE uint32_t vectors() const { return static_cast<uint32_t>(call_.bytes) / kVectorBytes; }

  const KernelCall& call_;
  const Part part_;
  const uint32_t first_;  ///< Of the call's vectors.
};

/// A block has few warps, and so enough registers: one that is spilled costs a trip to memory.
struct PacketLayouts {
  static constexpr uint32_t kWarps = 256 / kWarpLanes;
  static constexpr uint32_t kThreads = (1 + kWarps) * kWarpLanes;
  using Long = RowLayout</*kHeldOnGpu=*/4, kWarps, /*kSpared=*/1>;
  /// It is faster where it takes all of a block's rows at once. Only the kernels for whole vectors have it.
  using Short = RowLayout</*kHeldOnGpu=*/2, kWarps, /*kSpared=*/1>;

  /// `sumOf(row, part)` gives what a thread holds of the all-reduce.
  template <class Format, bool kIsWhole, class SumOf>
  static WEFT_DEVICE_INLINE void normalizeRows(const NormArguments& arguments, const KernelCall& call, bool isShort,
                                               SumOf sumOf) {
    const auto normalize = [&](auto row) {
      normalizeRow<Format>(row, call, [&](auto part) { return sumOf(row.offset, part); });
    };
    if constexpr (kIsWhole) {
      if (isShort) return forEachRow<Short, true>(arguments, call, normalize);
    }
    forEachRow<Long, kIsWhole>(arguments, call, normalize);
  }
};

/// For two ranks. The threads of a row send it, and add the peer's. The ranks may differ in their layouts, since the
/// short one sends all rows before it waits for any.
template <class Format>
struct PairNormKernel {
  static constexpr uint32_t kThreads = PacketLayouts::kThreads;
  static constexpr int kFixedRanks = 2;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& /*math*/) const {
    const int peer = 1 - team.rank;
    Epoch epoch{};
    bool ok = true;
    const auto begin = [&] {
      if (epoch.number != 0) return;
      epoch = Epoch::begin(team, call);
      ok = epoch.healthy;
    };
    if (Block::checks()) {
      begin();
      ok = ok && checkSameNorm(team, call, epoch, arguments);
    }
    PacketLayouts::normalizeRows<Format, Math::kRanks != 0>(arguments, call, isShort, [&](uint64_t row, auto part) {
      // The input is asked for before the epoch, so that both loads are under way together.
      const auto own = part.load(call.in + row);
      begin();
      const PartPackets packets(call, row, part);
      typename decltype(part)::Held sum{};
      if (ok) packets.send(team.scratch[peer]->packets[epoch.half()], epoch, own);
      ok = ok && packets.receive(team, team.own->packets[epoch.half()], epoch, sum, [&](uint32_t) { return peer; });
      addHeld<Format>(sum, own);
      return sum;
    });
    begin();
    return endCall(team, call, epoch, ok, PoisonNormOutputs{arguments});
  }

  NormArguments arguments;
  bool isShort;
};

/// A multiprocessor reads too slowly to sum a row of more ranks alone. So all threads share the all-reduce's steps, and
/// leave the sums in packets, for which the threads of each row then wait. So all blocks must be resident at once.
template <class Format>
struct PacketNormKernel {
  static constexpr uint32_t kThreads = PacketLayouts::kThreads;
  static constexpr int kFixedRanks = 4 | 8;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    const PacketSteps<Math> steps(team, call, math);
    const Epoch epoch = steps.epoch();
    const uint32_t stride = isTwoShot ? steps.sliceWords() : steps.wordCount();
    const uint32_t firstSum = steps.ranks() * stride;
    LL16Packet* sums = team.own->packets[epoch.half()] + firstSum;
    const auto placeOf = [&](uint32_t word) { return word % 2 * (steps.wordCount() / 2) + word / 2; };
    const auto keep = [&](uint32_t word, uint2 sum) { sums[placeOf(word)].write(sum, epoch.flag()); };
    const auto share = [&](uint32_t word, uint2 sum) {
      if (word >= steps.wordCount()) return;
      steps.broadcast(firstSum + placeOf(word), sum);
      keep(word, sum);
    };

    bool ok = epoch.healthy;
    if (ok && Block::checks()) ok = checkSameNorm(team, call, epoch, arguments);
    if (ok && Block::moves()) {
      ok = isTwoShot ? steps.reduceOwnSlice(Block::movers(), share) : steps.reduceAll(Block::movers(), keep);
    }
    // A peer whose input is missing here holds up the other ranks' sums too, so a wait blames that one first.
    const auto senderOf = [&](uint32_t word) {
      const LL16Packet* column = team.own->packets[epoch.half()] + word % stride;
      WEFT_NO_UNROLL
      for (int peer = 0; peer < team.size; ++peer) {
        uint2 input;
        if (peer != team.rank && column[peer * stride].readOnce(epoch.flag(), input)) return peer;
      }
      return isTwoShot ? static_cast<int>(word / stride) : team.rank;
    };
    PacketLayouts::normalizeRows<Format, Math::kRanks != 0>(arguments, call, isShort, [&](uint64_t row, auto part) {
      typename decltype(part)::Held sum{};
      ok = ok && PartPackets(call, row, part).receive(team, sums, epoch, sum, senderOf);
      return sum;
    });
    return endCall(team, call, epoch, ok, PoisonNormOutputs{arguments});
  }

  NormArguments arguments;
  bool isShort;
  bool isTwoShot;
};

}  // namespace weft::detail
