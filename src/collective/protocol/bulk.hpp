#pragma once

// The all-reduce for large messages: a reduce-scatter and an all-gather. The message is cut into tiles, which the
// blocks take in turn, and each tile into one slice for each rank. A block deals only with the same block of its peers.

#include "collective/protocol/agreement.hpp"

namespace weft::detail {

/// Every rank's buffers, as this one has them mapped. A block's threads share it.
struct PeerBuffers {
  const char* in[kMaxRanks];
  char* out[kMaxRanks];
};

/// Tells the peers to keep off this rank's buffers, and gives those that are running the time to do so.
WEFT_DEVICE_COLD void soundRetreat(const TeamView& team) {
  constexpr int64_t kGraceNanoseconds = 20'000'000;
  forEachPeer(team, [&](int peer) { return storeRelease(&team.scratch[peer]->retreat, team.rank + 1), true; });
  const int64_t end = nowNanoseconds() + kGraceNanoseconds;
  for (uint64_t polls = 1; nowNanoseconds() < end; ++polls) rest(polls);
}

/// Returns false once the retreating peer's fault has come through the host, so that all ranks name one cause.
WEFT_DEVICE_COLD bool followRetreat(const TeamView& team, const Call& call, Turn turn) {
  const auto peer = static_cast<int>(loadRelaxed(&team.own->retreat) - 1);
  return waitUntil([] { return false; },
                   [&] { return Stall{team.watch(peer), Awaited::Call, call.signature, turn.number}; });
}

template <class Math>
class BulkAllReduce {
 public:
  WEFT_DEVICE_INLINE BulkAllReduce(const TeamView& team, const Call& call, const Math& math)
      : team_(team), call_(call), math_(math), turn_(Turn::begin(team, call)) {}

  WEFT_DEVICE_INLINE bool run(const Placement& placement, PeerBuffers& buffers) const {
    const uint64_t retreat = loadRelaxed(&team_.own->retreat);  // Set if this rank is so late that a peer has given up.
    const bool healthy = Block::all(turn_.healthy);
    bool ok = healthy;
    if (ok) announce(team_, call_, &placement, turn_);
    // Only if all ranks name the same windows is each sure to have the others' buffers mapped.
    const bool registered = placement.windows != 0 || ranks() == 1;
    bool direct = registered;
    if (ok && registered) {
      ok = Block::all(locate(placement, buffers, direct));
      direct = Block::all(direct);
    }
    if (ok) ok = direct ? reduceInPlace(buffers, retreat) : reduceThroughScratch(registered);
    if (!ok && healthy && registered) soundRetreat(team_);
    return endTurn(team_, call_, turn_, ok);
  }

 private:
  WEFT_DEVICE_INLINE int ranks() const { return Math::kRanks == 2 ? 2 : team_.size; }
  WEFT_DEVICE_INLINE uint64_t tileBytes() const { return uint64_t{call_.sliceBytes} * ranks(); }
  WEFT_DEVICE_INLINE uint64_t firstTile() const { return Block::index() * tileBytes(); }
  WEFT_DEVICE_INLINE uint64_t tileStep() const { return Block::count() * tileBytes(); }

  /// How much of a rank's slice lies within the message, in the tile at `tile`.
  WEFT_DEVICE_INLINE uint32_t sliceBytes(uint64_t tile, int rank) const {
    const auto filled = static_cast<uint32_t>(smaller(call_.bytes - tile, tileBytes()));
    return smaller(filled - smaller(filled, rank * call_.sliceBytes), call_.sliceBytes);
  }

  /// A barrier with this block of every peer, which orders all the block's loads and stores.
  WEFT_DEVICE_INLINE bool meet(bool ok) const {
    if (!Block::all(ok)) return false;
    forEachPeer(team_, [&](int peer) { return team_.channel(peer, Block::index()).signal(), true; });
    return Block::all(forEachPeer(team_, [&](int peer) { return team_.channel(peer, Block::index()).wait(); }));
  }

  /// A peer's note also shows that its kernel has begun, so its input is ready and its output may be written.
  WEFT_DEVICE_INLINE bool locate(const Placement& placement, PeerBuffers& buffers, bool& sameWindows) const {
    if (Block::isLeader()) {
      buffers.in[team_.rank] = call_.in;
      buffers.out[team_.rank] = call_.out;
    }
    return agree(team_, turn_, [&](int peer) {
      uint64_t note[Note::kWords];
      if (!readNote(team_, call_, turn_, peer, note)) return false;
      sameWindows = sameWindows && note[Note::kWindows] == placement.windows;
      buffers.in[peer] = placement.inBase[peer] + note[Note::kInOffset];
      buffers.out[peer] = placement.outBase[peer] + note[Note::kOutOffset];
      return true;
    });
  }

  /// Reads this rank's slices from every input, and writes the results to every output.
  WEFT_DEVICE_INLINE bool reduceInPlace(const PeerBuffers& buffers, uint64_t retreat) const {
    for (uint64_t tile = firstTile(); tile < call_.bytes && retreat == 0; tile += tileStep()) {
      retreat = loadRelaxed(&team_.own->retreat);  // Not needed before the next tile, so nobody waits for it.
      const uint64_t at = tile + uint64_t{call_.sliceBytes} * team_.rank;
      math_.reduce(
          ranks(), [&](int rank) { return buffers.in[rank] + at; }, ranks(),
          [&](int rank) { return buffers.out[rank] + at; }, sliceBytes(tile, team_.rank));
    }
    // A rank may signal and fail later. If anyone has read its spoiled buffer, the last barrier shows the retreat.
    return meet(retreat == 0 || followRetreat(team_, call_, turn_)) &&
           Block::all(!Block::isLeader() || loadRelaxed(&team_.own->retreat) == 0 ||
                      followRetreat(team_, call_, turn_));
  }

  /// Pushes each slice to its owner, who reduces it and leaves the result for the others to pull. The same few
  /// megabytes serve every round, so they stay in cache. Each barrier also frees the region that was read before it.
  WEFT_DEVICE_INLINE bool reduceThroughScratch(bool agreed) const {
    const int self = team_.rank;
    const uint32_t slice = call_.sliceBytes;
    const uint32_t regionBytes = Scratch::regionBytes(ranks());
    const auto place = [&](Scratch* owner, int region) {
      return owner->stage + (region * regionBytes + Block::index() * slice);
    };

    for (uint64_t tile = firstTile(); tile < call_.bytes; tile += tileStep()) {
      const auto in = [&](int rank) { return call_.in + tile + rank * slice; };
      const auto out = [&](int rank) { return call_.out + tile + rank * slice; };
      const auto peerBytes = [&](int rank) { return rank != self ? sliceBytes(tile, rank) : 0; };

      math_.copy(
          ranks(), [&](int peer) { return Move{place(team_.scratch[peer], self), in(peer), peerBytes(peer)}; }, slice,
          Toward::Scratch);
      if (!meet(agreed || agree(team_, call_, turn_))) return false;
      agreed = true;
      const auto part = [&](int rank) { return rank == self ? in(self) : place(team_.own, rank); };
      if constexpr (Math::kAnswersInPlace) {
        const auto answer = [&](int rank) { return rank == self ? out(self) : place(team_.own, rank); };
        math_.reduce(ranks(), part, ranks(), answer, sliceBytes(tile, self));
      } else {
        math_.reduceStaged(ranks(), part, self, place(team_.own, self), out(self), sliceBytes(tile, self));
      }
      if (!meet(true)) return false;
      math_.copy(
          ranks(),
          [&](int peer) {
            return Move{out(peer), place(team_.scratch[peer], Math::kAnswersInPlace ? self : peer), peerBytes(peer)};
          },
          slice, Toward::Output);
    }
    return true;
  }

  const TeamView& team_;
  const Call& call_;
  const Math& math_;
  const Turn turn_;
};

}  // namespace weft::detail
