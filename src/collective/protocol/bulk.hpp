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
        placement, buffers, placement.windows != 0 || ranks() == 1,
        [&](uint64_t retreat) { return reduceInPlace(buffers, retreat); },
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

  /// Reads this rank's slices from every input, and writes the results to every output.
  WEFT_DEVICE_INLINE uint64_t reduceInPlace(const PeerBuffers& buffers, uint64_t retreat) const {
    for (uint64_t tile = firstTile(); tile < call_.bytes && retreat == 0; tile += tileStep()) {
      retreat = loadRelaxed(&team_.own->retreat);  // Not needed before the next tile, so nobody waits for it.
      const uint64_t at = tile + uint64_t{call_.sliceBytes} * team_.rank;
      math_.reduce(
          ranks(), [&](int rank) { return buffers.in[rank] + at; }, ranks(),
          [&](int rank) { return buffers.out[rank] + at; }, sliceBytes(tile, team_.rank));
    }
    return retreat;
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

  const Math& math_;
};

}  // namespace weft::detail
