#pragma once

// What the algorithms for large messages share. A block deals only with the same block of its peers.

#include <weft/device/team/call_check.hpp>

namespace weft::detail {

/// Every rank's input, as this one has them mapped. A block's threads share it.
struct PeerBuffers {
  const char* in[kMaxRanks];
};

/// Tells the peers to stop reading this rank's buffers, and gives those that are running the time to do so.
///
/// This block may have signalled already, so it also poisons its barrier on every peer. Whoever reads a poisoned buffer
/// signals after that, and so nobody takes its result.
WEFT_DEVICE_COLD void setAbortFlags(const TeamView& team) {
  constexpr int64_t kGraceNanoseconds = 20'000'000;
  forEachPeer(team, [&](int peer) {
    Scratch& theirs = *team.scratch[peer];
    storeRelease(&theirs.abortFlag, team.rank + 1);
    for (int rank = 0; rank < team.size; ++rank) {
      storeRelaxed(&theirs.semaphores[Block::index()].inbound[rank][Scratch::Semaphores::kPoison], kPoisonedCount);
    }
    return true;
  });
  fence();  // Before whatever is written to those buffers next.
  const int64_t end = nowNanoseconds() + kGraceNanoseconds;
  for (uint64_t polls = 1; nowNanoseconds() < end; ++polls) rest(polls);
}

/// Returns false once the fault of the peer that set the abort flag has come through the host, so that all ranks name
/// one cause.
WEFT_DEVICE_COLD bool awaitAbortCause(const TeamView& team, const KernelCall& call, Epoch epoch) {
  const auto peer = static_cast<int>(loadRelaxed(&team.own->abortFlag) - 1);
  return waitUntil([] { return false; },
                   [&] { return Stall{team.watch(peer), Awaited::Call, call.signature, epoch.number}; });
}

class BulkCall {
 protected:
  WEFT_DEVICE_INLINE BulkCall(const TeamView& team, const KernelCall& call)
      : team_(team),
        call_(call),
        epoch_(Epoch::begin(team, call)),
        barriers_(loadInBlock(&team.local->blocks[Block::index()].barriers)) {}

  /// Calls `direct()` if all ranks' inputs are `registered` alike, and else `staged(agreed)`. The first must pass a
  /// barrier after its last read of a peer's buffer. The second checks the call unless that is `agreed`.
  template <class Direct, class Staged, class PoisonOthers = NoOtherOutputs>
  WEFT_DEVICE_INLINE bool runCall(const Placement& placement, PeerBuffers& buffers, bool registered, Direct direct,
                                  Staged staged, PoisonOthers poisonOthers = {}) const {
    // Set if this rank is so late that a peer has given up.
    const uint64_t abortFlag = registered && Block::isLeader() ? loadRelaxed(&team_.own->abortFlag) : 0;
    const bool healthy = Block::all(epoch_.healthy);
    bool ok = healthy;
    if (ok) sendHeaders(team_, call_, &placement, epoch_);
    // Only if all ranks name the same window is each sure to have the others' inputs mapped.
    bool isDirect = registered;
    if (ok && registered) {
      ok = Block::all(locate(placement, buffers, isDirect));
      isDirect = Block::all(isDirect);
    }
    if (ok && isDirect) ok = Block::all(abortFlag == 0 || awaitAbortCause(team_, call_, epoch_));
    if (ok) ok = isDirect ? direct() : staged(registered);
    if (!ok && healthy && registered) setAbortFlags(team_);
    return endCall(team_, call_, epoch_, ok, poisonOthers);
  }

  /// A barrier with this block of every peer, which orders all the block's loads and stores; and its two halves,
  /// which must take turns.
  WEFT_DEVICE_INLINE bool barrier(bool ok) const { return arrive(ok) && awaitPeers(); }
  WEFT_DEVICE_INLINE bool arrive(bool ok) const {
    if (!Block::all(ok)) return false;
    ++barriers_;
    forEachPeer(team_, [&](int peer) {
      if (isSilenced(team_.watch(peer))) return true;
      // Pairs with the acquire in `awaitPeers`.
      storeRelease(&inbound(team_.scratch[peer], team_.rank)[Scratch::Semaphores::kBarriers], barriers_);
      return true;
    });
    if (Block::isLeader()) team_.local->blocks[Block::index()].barriers = barriers_;
    return true;
  }
  /// Only `setAbortFlags` poisons a count, which makes it negative. A block arrives only while its own part is sound.
  WEFT_DEVICE_INLINE bool awaitPeers() const {
    return Block::all(forEachPeer(team_, [&](int peer) {
      // Waits that are all short would never hear of a fault that the host knows.
      if (barriers_ % 1024 == 0 && readHostFlags(team_.watch(peer))) return false;
      uint64_t seen = 0;
      const auto hasArrived = [&] {
        seen = loadSum<true>(inbound(team_.own, peer));
        return static_cast<int64_t>(seen) >= static_cast<int64_t>(barriers_);
      };
      return waitUntil(hasArrived, [&] { return Stall{team_.watch(peer), Awaited::Signal, barriers_, seen}; });
    }));
  }

  const TeamView& team_;
  const KernelCall& call_;
  const Epoch epoch_;

 private:
  static WEFT_DEVICE_INLINE uint64_t* inbound(Scratch* owner, int sender) {
    return owner->semaphores[Block::index()].inbound[sender];
  }

  /// A peer's header also shows that its kernel has begun, so its input is ready.
  WEFT_DEVICE_INLINE bool locate(const Placement& placement, PeerBuffers& buffers, bool& sameWindow) const {
    if (Block::isLeader()) buffers.in[team_.rank] = call_.in;
    return checkSameCall(team_, epoch_, [&](int peer) {
      uint64_t header[CallHeader::kOffset + 1];
      if (!readHeader(team_, call_, epoch_, peer, header)) return false;
      sameWindow = sameWindow && header[CallHeader::kWindow] == placement.window;
      buffers.in[peer] = placement.base[peer] + header[CallHeader::kOffset];
      return true;
    });
  }

  mutable uint64_t barriers_;  ///< Kept here, since a trip to memory would lengthen each barrier.
};

}  // namespace weft::detail
