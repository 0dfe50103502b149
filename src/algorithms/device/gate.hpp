#pragma once

#include <weft/device/team/call_check.hpp>

namespace weft::detail {

/// One warp waits until every peer has come to the call, so that the call's own kernel, which follows, does not hold
/// its multiprocessors meanwhile. Peers need no gate of their own: the header that they send anyway opens this one.
///
/// A fault leaves its record, and the next kernel finds that.
WEFT_DEVICE_INLINE void awaitPeersAtGate(const TeamView& team, const Call& call) {
  const Epoch epoch = Epoch::begin(team, call);
  if (!epoch.healthy) return;
  if (Block::isLeader()) storeRelaxed(&team.own->progress.gated, epoch.number);
  sendHeaders(team, call, nullptr, epoch);
  forEachPeer(team, [&](int peer) {
    uint64_t signature[1];
    return readHeader(team, call, epoch, peer, signature);
  });
}

}  // namespace weft::detail
