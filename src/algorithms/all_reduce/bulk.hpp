#pragma once

// The all-reduce for large messages: a reduce-scatter and an all-gather. The message is cut into tiles, which the
// blocks take in turn, and each tile into one slice for each rank.

#include <weft/device/team/bulk_call.hpp>

namespace weft::detail {

template <class Math>
class BulkAllReduce : BulkCall {
 public:
  WEFT_DEVICE_INLINE BulkAllReduce(const TeamView& team, const Call& call, const Math& math)
      : BulkCall(team, call), math_(math) {}

  WEFT_DEVICE_INLINE bool run(const Placement& placement, PeerBuffers& buffers) const {
    return take(
        placement, buffers, placement.window != 0 || ranks() == 1,
        [&] { return reduceFromInputs(buffers, placement.sliceBytes); },
        [&](bool agreed) { return reduceThroughScratch(agreed); });
  }

 private:
  struct Tiling {
    uint64_t bytes;
    uint32_t slice;
    int ranks;

    WEFT_DEVICE_INLINE uint64_t tileBytes() const { return uint64_t{slice} * ranks; }
    WEFT_DEVICE_INLINE uint64_t first() const { return Block::index() * tileBytes(); }
    WEFT_DEVICE_INLINE uint64_t step() const { return Block::count() * tileBytes(); }

    /// How much of a rank's slice lies within the message, in the tile at `tile`.
    WEFT_DEVICE_INLINE uint32_t sliceBytes(uint64_t tile, int rank) const {
      const auto filled = static_cast<uint32_t>(smaller(bytes - tile, tileBytes()));
      return smaller(filled - smaller(filled, rank * slice), slice);
    }
  };

  WEFT_DEVICE_INLINE int ranks() const { return Math::kRanks == 2 ? 2 : team_.size; }

  /// Reduces this rank's slices from every input, and pulls the others' results from their scratch. Only a rank itself
  /// writes its output, so a peer that froze cannot change it when it thaws.
  ///
  /// A tile is reduced while the barrier of the one before is under way, so results go through three regions.
  WEFT_DEVICE_INLINE bool reduceFromInputs(const PeerBuffers& buffers, uint32_t slice) const {
    const int self = team_.rank;
    const Tiling tiles{call_.bytes, slice, ranks()};
    const auto resultOf = [&](int owner, uint32_t region) {
      return team_.scratch[owner]->results() + (region * Block::count() + Block::index()) * slice;
    };

    if (tiles.first() >= call_.bytes) return true;
    uint32_t region = 0;
    uint32_t regionBefore = 0;
    for (uint64_t tile = tiles.first();; tile += tiles.step()) {
      if (tile < call_.bytes) {
        const uint64_t at = tile + uint64_t{slice} * self;
        math_.reduceInputs(
            ranks(), [&](int rank) { return buffers.in[rank] + at; }, resultOf(self, region), call_.out + at,
            tiles.sliceBytes(tile, self));
      }
      if (tile != tiles.first()) {
        if (!awaitPeers()) return false;
        const uint64_t before = tile - tiles.step();
        const auto pull = [&](int peer) {
          return Move{call_.out + before + peer * slice, resultOf(peer, regionBefore),
                      peer != self ? tiles.sliceBytes(before, peer) : 0};
        };
        math_.copy(ranks(), pull, slice, Toward::Output);
      }
      if (tile >= call_.bytes) return true;
      arrive(true);
      regionBefore = region;
      region = region + 1 < Scratch::kResultRegions ? region + 1 : 0;
    }
  }

  /// Pushes each slice to its owner, who reduces it and leaves the result for the others to pull. The same few
  /// megabytes serve every round, so they stay in cache. Each barrier also frees the region that was read before it.
  WEFT_DEVICE_INLINE bool reduceThroughScratch(bool agreed) const {
    const int self = team_.rank;
    const uint32_t slice = call_.sliceBytes;
    const Tiling tiles{call_.bytes, slice, ranks()};
    const uint32_t regionBytes = Scratch::regionBytes(ranks());
    const auto place = [&](Scratch* owner, int region) {
      return owner->stage + (region * regionBytes + Block::index() * slice);
    };

    for (uint64_t tile = tiles.first(); tile < call_.bytes; tile += tiles.step()) {
      const auto in = [&](int rank) { return call_.in + tile + rank * slice; };
      const auto out = [&](int rank) { return call_.out + tile + rank * slice; };
      const auto peerBytes = [&](int rank) { return rank != self ? tiles.sliceBytes(tile, rank) : 0; };

      math_.copy(
          ranks(), [&](int peer) { return Move{place(team_.scratch[peer], self), in(peer), peerBytes(peer)}; }, slice,
          Toward::Scratch);
      if (!meet(agreed || checkSameCall(team_, call_, epoch_))) return false;
      agreed = true;
      const auto part = [&](int rank) { return rank == self ? in(self) : place(team_.own, rank); };
      if constexpr (Math::kAnswersInPlace) {
        const auto answer = [&](int rank) { return rank == self ? out(self) : place(team_.own, rank); };
        math_.reduce(ranks(), part, ranks(), answer, tiles.sliceBytes(tile, self));
      } else {
        math_.reduceStaged(ranks(), part, self, place(team_.own, self), out(self), tiles.sliceBytes(tile, self));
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
