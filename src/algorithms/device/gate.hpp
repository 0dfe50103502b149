#pragma once

#include "algorithms/device/agreement.hpp"

namespace weft::detail {

/// One warp waits until every peer has come to the call, so that the call's own kernel, which follows, does not hold
/// its multiprocessors meanwhile. Peers need no gate of their own: the note that they send anyway opens this one.
///
/// A fault leaves its record, and the next kernel finds that.
WEFT_DEVICE_INLINE void awaitPeersAtGate(const TeamView& team, const Call& call) {
  const Turn turn = Turn::begin(team, call);
  if (!turn.healthy) return;
  if (Block::isLeader()) storeRelaxed(&team.own->progress.gated, turn.number);
  announce(team, call, nullptr, turn);
  forEachPeer(team, [&](int peer) {
    uint64_t signature[1];
    return readNote(team, call, turn, peer, signature);
  });
}

}  // namespace weft::detail
