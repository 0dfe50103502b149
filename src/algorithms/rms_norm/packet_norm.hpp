#pragma once

// The kernel for small calls. A multiprocessor reads too slowly to sum a row of many ranks alone. So all threads share
// the all-reduce's steps, and leave the sums in packets, for which the threads of each row then wait. With two ranks
// those wait for the peer's input instead.

#include "algorithms/all_reduce/packet_steps.hpp"
#include "algorithms/rms_norm/row_norm.hpp"

namespace weft::detail {

/// The first warp checks the call.
template <uint32_t kHeld>
using PacketLayout = RowLayout<kHeld, kMaxPacketThreads / kWarpLanes - 1, 1, false>;

/// Rows are whole vectors, each of which fills two packets. The first words of all vectors come before the second ones,
/// so that a warp reads whole lines.
template <class Format>
struct PacketNormKernel {
  static constexpr uint32_t kThreads = kMaxPacketThreads;

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
    constexpr bool kIsWhole = Math::kRanks != 0;
    if ((Math::kRanks != 0 ? Math::kRanks : team.size) == 2) return runAsPair<kIsWhole>(team, call);

    const PacketSteps<Math> steps(team, call, math);
    const Epoch epoch = steps.epoch();
    const uint32_t sums = steps.ranks() * (isTwoShot ? steps.sliceWords() : steps.wordCount());
    LL16Packet* packets = team.own->packets[epoch.half()] + sums;
    const auto placeOf = [&](uint32_t word) { return word % 2 * vectorsOf(call) + word / 2; };
    const auto keep = [&](uint32_t word, uint2 sum) { packets[placeOf(word)].write(sum, epoch.flag()); };
    const auto share = [&](uint32_t word, uint2 sum) {
      if (word >= steps.wordCount()) return;
      steps.broadcast(sums + placeOf(word), sum);
      keep(word, sum);
    };

    bool ok = epoch.healthy;
    if (ok && Block::checks()) ok = checkSameNorm(team, call, epoch, arguments);
    if (ok && Block::moves()) {
      ok = isTwoShot ? steps.reduceOwnSlice(Block::movers(), share) : steps.reduceAll(Block::movers(), keep);
    }
    // Every peer has begun by now, so a wait for a sum cannot blame a rank that only waits too.
    ok = Block::all(ok);
    const auto senderOf = [&](uint32_t word) {
      return isTwoShot ? static_cast<int>(word / steps.sliceWords()) : team.rank;
    };
    normalizeRows<kIsWhole>(call, [&](uint32_t vector, const auto& part, auto& sum) {
      ok = ok && receive(team, call, epoch, packets, vector, part, sum, senderOf);
    });
    return endCall(team, call, epoch, ok, PoisonNormOutputs{arguments});
  }

  NormArguments arguments;
  bool isTwoShot;
  bool holdsTwo;  ///< Else each thread holds one vector, which is faster where that suffices.

 private:
  static WEFT_DEVICE_INLINE uint32_t vectorsOf(const KernelCall& call) {
    return static_cast<uint32_t>(call.bytes) / sizeof(uint4);
  }

  template <bool kIsWhole>
  WEFT_DEVICE_INLINE bool runAsPair(const TeamView& team, const KernelCall& call) const {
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
    normalizeRows<kIsWhole>(call, [&](uint32_t vector, const auto& part, auto& sum) {
      // The input is asked for before the epoch, so that both loads are under way together.
      const auto own = part.load(call.in + vector * sizeof(uint4) - part.offset);
      begin();
      if (!ok) return;
      LL16Packet* theirs = team.scratch[peer]->packets[epoch.half()] + vector;
      WEFT_UNROLL
      for (uint32_t i = 0; i < sizeof own / sizeof(uint4); ++i) {
        if (!part.has(i)) continue;
        (theirs + i * kRowLanes)->write(uint2{own.at[i].x, own.at[i].y}, epoch.flag());
        (theirs + vectorsOf(call) + i * kRowLanes)->write(uint2{own.at[i].z, own.at[i].w}, epoch.flag());
      }
      ok = receive(team, call, epoch, team.own->packets[epoch.half()], vector, part, sum,
                   [&](uint32_t) { return peer; });
      addHeld<Format>(sum, own);
    });
    begin();
    return endCall(team, call, epoch, ok, PoisonNormOutputs{arguments});
  }

  /// `fetch(vector, part, sum)` gets the sum of a part, whose first vector has that number in the call.
  template <bool kIsWhole, class Fetch>
  WEFT_DEVICE_INLINE void normalizeRows(const KernelCall& call, Fetch fetch) const {
    const auto normalize = [&](const auto& row) {
      normalizeRow<Format>(row, call, [&](const auto& part) {
        decltype(part.load(nullptr)) sum{};
        fetch((static_cast<uint32_t>(row.offset) + part.offset) / static_cast<uint32_t>(sizeof(uint4)), part, sum);
        return sum;
      });
    };
    if (WEFT_ON_GPU && holdsTwo)
      return forEachRow<PacketLayout<WEFT_ON_GPU ? 2 : 1>, kIsWhole>(arguments, call, normalize);
    forEachRow<PacketLayout<1>, kIsWhole>(arguments, call, normalize);
  }

  template <class Part, uint32_t kHeld, class SenderOf>
  static WEFT_DEVICE_INLINE bool receive(const TeamView& team, const KernelCall& call, Epoch epoch,
                                         const LL16Packet* packets, uint32_t vector, Part part,
                                         HeldVectors<kHeld>& held, SenderOf senderOf) {
    if (!part.has(0)) return true;
    uint32_t late = 0;
    const auto arrived = [&] {
      bool hasAll = true;
      // No branch stands between the loads, so they are all under way together.
      WEFT_UNROLL
      for (uint32_t i = 0; i < kHeld; ++i) {
        const uint32_t place = vector + (part.has(i) ? i * kRowLanes : 0);
        uint2 low;
        uint2 high;
        const bool lacksLow = packets[place].readOnce(epoch.flag(), low);
        const bool lacksHigh = packets[vectorsOf(call) + place].readOnce(epoch.flag(), high);
        held.at[i] = part.has(i) ? uint4{low.x, low.y, high.x, high.y} : uint4{};
        late = lacksLow || lacksHigh ? 2 * place + (lacksLow ? 0 : 1) : late;
        hasAll = hasAll && !lacksLow && !lacksHigh;
      }
      return hasAll;
    };
    return waitUntil(arrived,
                     [&] { return Stall{team.watch(senderOf(late)), Awaited::Call, call.signature, epoch.number}; });
  }
};

}  // namespace weft::detail
