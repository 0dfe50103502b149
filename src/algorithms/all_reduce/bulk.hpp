#pragma once

// The all-reduce for large messages: a reduce-scatter and an all-gather. The message is cut into tiles, which the
// blocks take in turn, and each tile into one slice for each rank.

#include "algorithms/common/launch.hpp"

namespace weft::detail {

struct BulkKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kHasFixedRanks = true;

  /// What one block of one rank reduces in one round: through the scratch, and where it reads the peers' inputs.
  uint32_t sliceBytes;
  uint32_t directSliceBytes;
  /// Each sender has the same part of a peer's stage in every call, since it may be reading there when others go on.
  uint32_t senderBytes;
  /// How a reduced slice gets to the other ranks.
  enum class Results : uint8_t {
    Pushed,   ///< It is written to each one's scratch, since a read takes two crossings of the link.
    Pulled,   ///< It is written once. In host memory a read costs the same wherever it lies.
    InPlace,  ///< It replaces each one's slice. A CPU's cache line then changes hands twice in a round, not four times.
  } results;
  uint64_t workspace = 0;
  Placement placement{};

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const;
};

/// Where a block's slices lie in the first region. Its threads share this, since working it out takes as long as a
/// copy.
struct BulkPlaces {
  PeerBuffers slices;  ///< What this rank reduces, by rank: in its scratch, or in the peers' registered inputs.

  /// For each peer, from the next one on, so that the ranks do not all turn to the same at once. This rank comes last.
  struct Peer {
    int rank;
    char* slice;      ///< Which that peer reduces.
    char* ownResult;  ///< This rank's, for that peer.
    const char* result;
  } peers[kMaxRanks];
};

/// What a kernel does with the results, where it only copies them to the output. Any other epilogue also has
/// `take(tile, bytes, sliceBytes, resultOf)`, which the whole block calls instead of copying a tile's slices to the
/// output. Each rank's is at `resultOf(rank)`.
struct NoEpilogue {
  /// Before the headers are sent.
  WEFT_DEVICE_INLINE void begin(Epoch /*epoch*/) const {}
  /// After the last tile. False, for the whole block, on a fault.
  WEFT_DEVICE_INLINE bool end(Epoch /*epoch*/) const { return true; }
  WEFT_DEVICE_INLINE NoOtherOutputs poisonOthers() const { return {}; }
};

template <class Math, class Epilogue = NoEpilogue>
class BulkSteps : BulkCall {
 public:
  WEFT_DEVICE_INLINE BulkSteps(const TeamView& team, const KernelCall& call, const BulkKernel& kernel, const Math& math,
                               BulkPlaces& places, Epilogue epilogue = {})
      : BulkCall(team, call), kernel_(kernel), math_(math), places_(places), epilogue_(epilogue) {}

  WEFT_DEVICE_INLINE bool run() const {
    if (epoch_.healthy) epilogue_.begin(epoch_);
    return runCall(
        kernel_.placement, places_.slices, kernel_.placement.window != 0 || (ranks() == 1 && !Math::scales(call_)),
        [&] { return reduceFromInputs(places_.slices, kernel_.directSliceBytes) && epilogue_.end(epoch_); },
        [&](bool agreed) {
          findPlaces();
          const bool isInPlace = !WEFT_ON_GPU && kernel_.results == Results::InPlace;
          return (isInPlace ? reduceInPlace(agreed) : reduceInRounds(agreed)) && epilogue_.end(epoch_);
        },
        epilogue_.poisonOthers());
  }

 private:
  using Results = BulkKernel::Results;
  static constexpr bool kCopies = std::is_same_v<Epilogue, NoEpilogue>;

  struct Tiling {
    uint64_t bytes;
    uint32_t slice;
    int ranks;

    WEFT_DEVICE_INLINE uint64_t tileBytes() const { return uint64_t{slice} * ranks; }
    WEFT_DEVICE_INLINE uint64_t first() const { return Block::index() * tileBytes(); }
    WEFT_DEVICE_INLINE uint64_t step() const { return Block::count() * tileBytes(); }

    /// How much of the tile at `tile` lies within the message, and how much of a rank's slice there.
    WEFT_DEVICE_INLINE uint32_t filledBytes(uint64_t tile) const {
      return static_cast<uint32_t>(smaller(bytes - tile, tileBytes()));
    }
    WEFT_DEVICE_INLINE uint32_t sliceBytes(uint64_t tile, int rank) const {
      const uint32_t filled = filledBytes(tile);
      return smaller(filled - smaller(filled, rank * slice), slice);
    }
  };

  WEFT_DEVICE_INLINE int ranks() const { return Math::kRanks == 2 ? 2 : team_.size; }
  WEFT_DEVICE_INLINE BulkSpace* spaceIn(Scratch* scratch) const {
    return TeamView::workspaceIn<BulkSpace>(scratch, kernel_.workspace);
  }

  /// Reduces this rank's slices from every input, and pulls the others' results from their scratch. Only a rank itself
  /// writes its output, so a peer that froze cannot change it when it thaws.
  ///
  /// A tile is reduced while the barrier of the one before is under way, so results go through three regions.
  WEFT_DEVICE_INLINE bool reduceFromInputs(const PeerBuffers& buffers, uint32_t slice) const {
    const int self = team_.rank;
    const Tiling tiles{call_.bytes, slice, ranks()};
    const auto resultOf = [&](int owner, uint32_t region) {
      return spaceIn(team_.scratch[owner])->results() + (region * Block::count() + Block::index()) * slice;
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
        if constexpr (kCopies) {
          makeEvenMoves<Toward::Output>(ranks(), slice, [&](int peer) {
            return Move{call_.out + before + peer * slice, resultOf(peer, regionBefore),
                        peer != self ? tiles.sliceBytes(before, peer) : 0};
          });
        } else {
          epilogue_.take(before, tiles.filledBytes(before), slice,
                         [&](int rank) { return resultOf(rank, regionBefore); });
        }
      }
      if (tile >= call_.bytes) return true;
      arrive(true);
      regionBefore = region;
      region = region + 1 < BulkSpace::kResultRegions ? region + 1 : 0;
    }
  }

  /// In `BulkPlaces::peers`.
  WEFT_DEVICE_INLINE int indexOf(int peer) const { return peer - team_.rank - 1 + (peer < team_.rank ? ranks() : 0); }

  WEFT_DEVICE_INLINE void findPlaces() const {
    const int self = team_.rank;
    const uint32_t block = Block::index() * kernel_.sliceBytes;
    const auto placeOf = [&](int sender, int owner) {
      return (sender - (sender > owner ? 1 : 0)) * kernel_.senderBytes + block;
    };
    BulkSpace* own = spaceIn(team_.own);
    forEachPeer(team_, [&](int peer) {
      BulkSpace* theirs = spaceIn(team_.scratch[peer]);
      char* outbound = theirs->stage + placeOf(self, peer);
      char* inbound = own->stage + placeOf(peer, self);
      places_.slices.in[peer] = inbound;
      BulkPlaces::Peer& places = places_.peers[indexOf(peer)];
      if (kernel_.results == Results::Pushed) {
        places = {peer, outbound, theirs->results() + placeOf(self, peer), own->results() + placeOf(peer, self)};
      } else if (kernel_.results == Results::Pulled) {
        places = {peer, outbound, own->results() + block, theirs->results() + block};
      } else {
        places = {peer, outbound, inbound, outbound};
      }
      return true;
    });
    if (Block::isLeader()) places_.peers[ranks() - 1].rank = self;
    Block::all(true);
  }

  WEFT_DEVICE_INLINE uint32_t offsetOf(uint32_t region) const { return region * Block::count() * kernel_.sliceBytes; }

  /// Writes each slice of a tile to its owner. With a scalar, this rank's own goes to the output.
  template <uint32_t kSparedWarps>
  WEFT_DEVICE_INLINE void push(const Tiling& tiles, uint64_t tile, uint32_t region) const {
    const auto moveOf = [&](uint32_t index) {
      const BulkPlaces::Peer& peer = places_.peers[index];
      const uint64_t at = tile + peer.rank * tiles.slice;
      const bool isOwn = Math::scales(call_) && peer.rank == team_.rank;
      return Move{isOwn ? call_.out + at : peer.slice + offsetOf(region), call_.in + at,
                  tiles.sliceBytes(tile, peer.rank)};
    };
    if (Math::scales(call_)) return math_.scale(call_, ranks(), moveOf);
    makeEvenMoves<Toward::Scratch, kSparedWarps>(ranks() - 1, tiles.slice, moveOf);
  }

  /// Reduces this rank's slice of a tile, for its output and its peers.
  WEFT_DEVICE_INLINE void reduce(const Tiling& tiles, uint64_t tile, uint32_t region, uint32_t resultRegion) const {
    const int self = team_.rank;
    char* out = call_.out + tile + self * tiles.slice;
    const char* own = Math::scales(call_) ? out : call_.in + tile + self * tiles.slice;
    const auto source = [&](int rank) { return rank == self ? own : places_.slices.in[rank] + offsetOf(region); };
    const auto target = [&](int index) {
      return index == 0 ? out : places_.peers[index - 1].ownResult + offsetOf(resultRegion);
    };
    const int targets = kernel_.results == Results::Pulled ? smaller(ranks(), 2) : ranks();
    math_.reduceStaged(ranks(), source, self, targets, target, tiles.sliceBytes(tile, self));
  }

  /// Copies the other slices of a tile to the output.
  WEFT_DEVICE_INLINE void collect(const Tiling& tiles, uint64_t tile, uint32_t resultRegion) const {
    if constexpr (kCopies) {
      makeEvenMoves<Toward::Output>(ranks() - 1, tiles.slice, [&](uint32_t index) {
        const BulkPlaces::Peer& peer = places_.peers[index];
        return Move{call_.out + tile + peer.rank * tiles.slice, peer.result + offsetOf(resultRegion),
                    tiles.sliceBytes(tile, peer.rank)};
      });
    } else {
      epilogue_.take(tile, tiles.filledBytes(tile), tiles.slice, [&](int rank) -> const char* {
        if (rank == team_.rank) return call_.out + tile + rank * tiles.slice;
        return places_.peers[indexOf(rank)].result + offsetOf(resultRegion);
      });
    }
  }

  /// Drops the slices and results that a round has read. Else they would be written back to the GPU's memory for
  /// nothing.
  WEFT_DEVICE_INLINE void discard(bool hasReduced, uint32_t round) const {
    if (kernel_.results != Results::Pushed) return;
    const uint32_t peers = ranks() - 1;
    const uint32_t slices = hasReduced ? peers : 0;
    discardSpans(slices + (round > 0 ? peers : 0), kernel_.sliceBytes, [&](uint32_t index) {
      if (index >= slices) return places_.peers[index - slices].result + offsetOf((round - 1) % 2);
      return places_.slices.in[places_.peers[index].rank] + offsetOf(round % BulkSpace::kStageRegions);
    });
  }

  /// In each round a block pushes the next tile, reduces this one and collects the one before. One barrier covers all
  /// three, and is under way during the next push, so the links never wait for it.
  ///
  /// A peer may therefore be a round behind with its reduction, and slices go through three regions. Results are
  /// written after the barrier, and need two.
  WEFT_DEVICE_INLINE bool reduceInRounds(bool agreed) const {
    const Tiling tiles{call_.bytes, kernel_.sliceBytes, ranks()};
    uint64_t tile = tiles.first();
    push<0>(tiles, tile, 0);
    if (!arrive(agreed || checkSameCall(team_, call_, epoch_))) return false;
    for (uint32_t round = 0;; ++round, tile += tiles.step()) {
      const uint64_t next = tile + tiles.step();
      // The first warp is busy with the barrier.
      if (next < call_.bytes) push<1>(tiles, next, (round + 1) % BulkSpace::kStageRegions);
      if (!awaitPeers()) return false;
      if (tile < call_.bytes) reduce(tiles, tile, round % BulkSpace::kStageRegions, round % 2);
      if (round > 0) collect(tiles, tile - tiles.step(), (round - 1) % 2);
      discard(tile < call_.bytes, round);
      if (tile >= call_.bytes) return true;
      arrive(true);
    }
  }

  /// One step after the other, in one region. Each barrier also frees what was read before it.
  WEFT_DEVICE_INLINE bool reduceInPlace(bool agreed) const {
    const Tiling tiles{call_.bytes, kernel_.sliceBytes, ranks()};
    for (uint64_t tile = tiles.first(); tile < call_.bytes; tile += tiles.step()) {
      push<0>(tiles, tile, 0);
      if (!barrier(agreed || checkSameCall(team_, call_, epoch_))) return false;
      agreed = true;
      reduce(tiles, tile, 0, 0);
      if (!barrier(true)) return false;
      collect(tiles, tile, 0);
    }
    return true;
  }

  const BulkKernel& kernel_;
  const Math& math_;
  BulkPlaces& places_;
  const Epilogue epilogue_;
};

template <class Math>
WEFT_DEVICE_INLINE bool BulkKernel::operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
  WEFT_SHARED BulkPlaces places;
  return BulkSteps<Math>(team, call, *this, math, places).run();
}

#if !WEFT_COMPILES_KERNELS

class BulkAllReduce final : public Algorithm {
 public:
  BulkAllReduce() : Algorithm({.name = "bulk", .collectives = {Collective::AllReduce}, .appliesScalar = true}) {}

  Support supports(const TeamShape& /*shape*/, const CheckedCall& call) const override {
    return call.bytes > 0 ? Support::ByDefault : Support::None;
  }
  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kBulkWorkspace}; }
  void prepare(Launcher& launcher) override {
    loadReducingKernels<BulkKernel>(launcher);
    workspace_ = launcher.offsetOf(kBulkWorkspace);
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    auto [blocks, kernel] = cutIntoTiles(launcher.shape(), call.bytes);
    kernel.workspace = workspace_;
    if (!call.scalar) kernel.placement = launcher.placementOf(call.in, call.bytes);  // Peers lack this rank's scalar.
    launchReducing(launcher, call, {blocks, kBulkThreads}, kernel, fixedRanksFor(call, launcher.shape().ranks));
  }

  /// Those for which the stage has room, if no slice is shorter than `sliceUnit`. It may be 0.
  static uint64_t mostBlocksFor(const TeamShape& shape, uint64_t sliceUnit) {
    return std::min<uint64_t>(mostBulkBlocks(shape), senderBytesOf(shape) / BulkSpace::kStageRegions / sliceUnit);
  }

  /// A slice is whole units, and at least one.
  struct Slices {
    uint64_t unit;
    uint64_t longest;
  };

  static std::pair<uint32_t, BulkKernel> cutIntoTiles(const TeamShape& shape, uint64_t bytes) {
    const bool isInHostMemory = shape.link == TeamShape::Link::HostMemory;
    // Longer slices need fewer barriers, and shorter ones stay in cache. A part of a unit takes as long as the whole.
    const uint64_t unit = shape.onGpu ? kMoveUnitBytes : 2 * kMoveUnitBytes;
    const uint64_t tileKiB = !shape.onGpu ? 256 : isInHostMemory ? 32 : shape.ranks == 2 ? 128 : 64;
    return cutIntoTiles(shape, bytes,
                        {.unit = 512, .longest = std::max(tileKiB * kKiB / shape.ranks / unit * unit, unit)});
  }

  /// The tiles are equal, so that all blocks and ranks have the same work in every round. Gives the blocks too.
  static std::pair<uint32_t, BulkKernel> cutIntoTiles(const TeamShape& shape, uint64_t bytes, Slices slices) {
    constexpr uint64_t kShortestSlice = kBulkThreads * 16;
    const uint64_t ranks = shape.ranks;
    const bool isInHostMemory = shape.link == TeamShape::Link::HostMemory;
    const uint32_t senderBytes = senderBytesOf(shape);
    const auto sliceOf = [&](uint64_t count, uint64_t longest, uint64_t room) {
      const uint64_t units = divideUp(bytes, count * ranks * slices.unit);
      const uint64_t rounds = divideUp(units, std::max<uint64_t>(std::min(longest, room / count) / slices.unit, 1));
      return static_cast<uint32_t>(divideUp(units, rounds) * slices.unit);
    };
    // A block without a tile would not check the call.
    uint64_t busy = std::clamp<uint64_t>(bytes / (ranks * kShortestSlice), 1, mostBlocksFor(shape, slices.unit));
    uint64_t blocks = 0;
    uint32_t slice = 0;
    while (blocks != busy) {
      blocks = inPairs(busy);
      slice = sliceOf(blocks, slices.longest, senderBytes / BulkSpace::kStageRegions);
      busy = std::min(blocks, divideUp(bytes, slice * ranks));
    }
    const uint32_t direct = sliceOf(blocks, shape.onGpu ? 32 * kKiB : slices.longest, BulkSpace::kResultRegionBytes);
    using enum BulkKernel::Results;
    return {static_cast<uint32_t>(blocks),
            {slice, direct, senderBytes,
             !shape.onGpu     ? InPlace
             : isInHostMemory ? Pulled
                              : Pushed}};
  }

 private:
  static uint32_t senderBytesOf(const TeamShape& shape) {
    return BulkSpace::kStageBytes / std::max(shape.ranks - 1, 1) / 4096 * 4096;
  }

  uint64_t workspace_ = 0;
};

#endif

}  // namespace weft::detail
