#pragma once

// What the algorithms for small messages share. Data travels in packets, so they need no fence and no barrier.

#include <weft/device/team/call_check.hpp>

namespace weft::detail {

/// Checks the call, while the other threads run `moveData(portion)`.
template <class MoveData>
WEFT_DEVICE_INLINE bool runPacketCall(const TeamView& team, const KernelCall& call, Epoch epoch, MoveData moveData) {
  bool ok = epoch.healthy;
  if (ok && Block::checks()) {
    sendHeaders(team, call, nullptr, epoch);
    ok = checkSameCall(team, call, epoch);
  }
  if (ok && Block::moves()) ok = moveData(Block::movers());
  return endCall(team, call, epoch, ok);
}

/// Reads the packets of the ranks from `first` on, which lie `stride` apart from rank 0's at `place`, and waits for
/// those that `isAwaited(rank)` names. The other words are junk.
template <int kCount, class IsAwaited>
WEFT_DEVICE_INLINE bool awaitPackets(const TeamView& team, const KernelCall& call, Epoch epoch, int ranks, int first,
                                     uint32_t place, uint32_t stride, IsAwaited isAwaited, uint2 (&words)[kCount]) {
  const LL16Packet* column = team.own->packets[epoch.half()] + place;
  // No branch stands between the loads, so they are all under way together. Those for junk share one line of the cache.
  const LL16Packet* junk = reinterpret_cast<const LL16Packet*>(team.local->blocks + Block::index());
  int late = 0;
  const auto arrived = [&] {
    late = -1;
    WEFT_UNROLL
    for (int k = 0; k < kCount; ++k) {
      const int peer = smaller(first + k, ranks - 1);
      const LL16Packet* packet =
          (kCount <= 2 && !team.isInHostMemory) || isAwaited(peer) ? column + peer * stride : junk;
      const bool missing = packet->readOnce(epoch.flag(), words[k]);
      late = missing && isAwaited(peer) ? peer : late;
    }
    return late < 0;
  };
  return waitUntil(arrived, [&] { return Stall{team.watch(late), Awaited::Call, call.signature, epoch.number}; });
}

}  // namespace weft::detail
