#pragma once

// The all-reduce for large messages: a reduce-scatter and an all-gather. The message is cut into tiles, which the
// blocks take in turn, and each tile into one slice for each rank.

#include "collective/protocol/bulk_turn.hpp"

namespace weft::detail {

template <class Math>
class BulkAllReduce : BulkTurn {
 public:
  WEFT_DEVICE_INLINE BulkAllReduce(const TeamView& team, const Call& call, const Math& math)
      : BulkTurn(team, call), math_(math) {}

  WEFT_DEVICE_INLINE bool run(const Placement& placement, PeerBuffers& buffers) const {
    return take(
        placement, buffers, placement.windows != 0 || ranks() == 1, [&] { return reduceFromInputs(buffers); },
        [&](bool agreed) { return reduceThroughScratch(agreed); });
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

  /// Where `owner` leaves its result for this block in a round. A peer that is a call ahead may write before the call
  /// is checked, but never to these three regions.
  WEFT_DEVICE_INLINE char* resultOf(int owner, uint32_t round) const {
    Scratch& scratch = *team_.scratch[owner];
    char* region = round == 0 ? scratch.stage + owner * Scratch::regionBytes(ranks()) : scratch.exchange[1 + round];
    return region + Block::index() * call_.sliceBytes;
  }

  /// Reduces this rank's slices from every input, and pulls the others' results from their scratch. Only a rank itself
  /// writes its output, so a peer that froze cannot change it when it thaws.
  ///
  /// A tile is reduced while the barrier of the one before is under way, so results go through three regions.
  WEFT_DEVICE_INLINE bool reduceFromInputs(const PeerBuffers& buffers) const {
    const int self = team_.rank;
    const uint32_t slice = call_.sliceBytes;
    const uint32_t rounds = ranks() > 1 ? 3 : 1;  // A lone rank's region is larger than the other two.
    uint32_t before = 0;
    uint32_t round = 0;
    for (uint64_t tile = firstTile();; tile += tileStep()) {
      if (tile < call_.bytes) {
        const uint64_t at = tile + uint64_t{slice} * self;
        math_.reduceStaged(
            ranks(), [&](int rank) { return buffers.in[rank] + at; }, self, resultOf(self, round), call_.out + at,
            sliceBytes(tile, self));
      }
      if (tile != firstTile()) {
        if (!awaitPeers()) return false;
        const uint64_t last = tile - tileStep();
        const auto pull = [&](int peer) {
          return Move{call_.out + last + peer * slice, resultOf(peer, before),
                      peer != self ? sliceBytes(last, peer) : 0};
        };
        math_.copy(ranks(), pull, slice, Toward::Output);
      }
      if (tile >= call_.bytes) return true;
      arrive(true);
      before = round;
      round = round + 1 < rounds ? round + 1 : 0;
    }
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

  static_assert(Scratch::regionBytes(2) <= Scratch::kExchangeBytes);

  const Math& math_;
};

}  // namespace weft::detail
