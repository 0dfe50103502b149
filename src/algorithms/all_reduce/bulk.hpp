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
  uint64_t workspace = 0;
  Placement placement{};

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const;
};

template <class Math>
class BulkSteps : BulkCall {
 public:
  WEFT_DEVICE_INLINE BulkSteps(const TeamView& team, const KernelCall& call, const BulkKernel& kernel, const Math& math)
      : BulkCall(team, call), kernel_(kernel), math_(math) {}

  WEFT_DEVICE_INLINE bool run(PeerBuffers& buffers) const {
    return runCall(
        kernel_.placement, buffers, kernel_.placement.window != 0 || (ranks() == 1 && !Math::scales(call_)),
        [&] { return reduceFromInputs(buffers, kernel_.directSliceBytes); },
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
        const auto pull = [&](int peer) {
          return Move{call_.out + before + peer * slice, resultOf(peer, regionBefore),
                      peer != self ? tiles.sliceBytes(before, peer) : 0};
        };
        math_.copy(ranks(), pull, slice, Toward::Output);
      }
      if (tile >= call_.bytes) return true;
      arrive(true);
      regionBefore = region;
      region = region + 1 < BulkSpace::kResultRegions ? region + 1 : 0;
    }
  }

  /// Pushes each slice to its owner, who reduces it and leaves the result for the others to pull. The same few
  /// megabytes serve every round, so they stay in cache. Each barrier also frees the region that was read before it.
  WEFT_DEVICE_INLINE bool reduceThroughScratch(bool agreed) const {
    const int self = team_.rank;
    const uint32_t slice = kernel_.sliceBytes;
    const Tiling tiles{call_.bytes, slice, ranks()};
    const uint32_t regionBytes = BulkSpace::regionBytes(ranks());
    const auto place = [&](Scratch* owner, int region) {
      return spaceIn(owner)->stage + (region * regionBytes + Block::index() * slice);
    };

    for (uint64_t tile = tiles.first(); tile < call_.bytes; tile += tiles.step()) {
      const auto in = [&](int rank) { return call_.in + tile + rank * slice; };
      const auto out = [&](int rank) { return call_.out + tile + rank * slice; };
      const auto peerBytes = [&](int rank) { return rank != self ? tiles.sliceBytes(tile, rank) : 0; };

      const auto push = [&](int peer) { return Move{place(team_.scratch[peer], self), in(peer), peerBytes(peer)}; };
      const bool scales = Math::scales(call_);
      if (scales) {
        for (int peer = 0; peer < ranks(); ++peer) math_.scale(call_, push(peer));
        math_.scale(call_, {out(self), in(self), tiles.sliceBytes(tile, self)});
      } else {
        math_.copy(ranks(), push, slice, Toward::Scratch);
      }
      if (!barrier(agreed || checkSameCall(team_, call_, epoch_))) return false;
      agreed = true;
      const char* own = scales ? out(self) : in(self);
      const auto part = [&](int rank) { return rank == self ? own : place(team_.own, rank); };
      if constexpr (Math::kAnswersInPlace) {
        const auto answer = [&](int rank) { return rank == self ? out(self) : place(team_.own, rank); };
        math_.reduce(ranks(), part, ranks(), answer, tiles.sliceBytes(tile, self));
      } else {
        math_.reduceStaged(ranks(), part, self, place(team_.own, self), out(self), tiles.sliceBytes(tile, self));
      }
      if (!barrier(true)) return false;
      math_.copy(
          ranks(),
          [&](int peer) {
            return Move{out(peer), place(team_.scratch[peer], Math::kAnswersInPlace ? self : peer), peerBytes(peer)};
          },
          slice, Toward::Output);
    }
    return true;
  }

  const BulkKernel& kernel_;
  const Math& math_;
};

template <class Math>
WEFT_DEVICE_INLINE bool BulkKernel::operator()(const TeamView& team, const KernelCall& call, const Math& math) const {
  WEFT_SHARED PeerBuffers buffers;
  return BulkSteps<Math>(team, call, *this, math).run(buffers);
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

  /// The tiles are equal, so that all blocks and ranks have the same work in every round. Gives the blocks too.
  static std::pair<uint32_t, BulkKernel> cutIntoTiles(const TeamShape& shape, uint64_t bytes) {
    constexpr uint64_t kSliceUnit = 512;
    constexpr uint64_t kShortestSlice = kBulkThreads * 16;
    const uint64_t ranks = shape.ranks;
    // Larger tiles need fewer barriers, and smaller ones stay in cache.
    const uint64_t tileBytes = shape.onGpu ? 128 * kKiB : 256 * kKiB;

    const uint64_t blocks = std::clamp<uint64_t>(bytes / (ranks * kShortestSlice), 1, shape.maxBlocks);
    // A block moves this much of a slice at a time, and a part of it takes as long as the whole.
    constexpr uint64_t kPass = 4 * kShortestSlice;
    const uint64_t wanted = std::max(tileBytes / ranks / kPass * kPass, kPass);
    const auto sliceOf = [&](uint64_t count, uint64_t longest, uint64_t room) {
      const uint64_t units = divideUp(bytes, count * ranks * kSliceUnit);
      const uint64_t rounds = divideUp(units, std::min(longest, room / count) / kSliceUnit);
      return static_cast<uint32_t>(divideUp(units, rounds) * kSliceUnit);
    };
    const uint32_t slice = sliceOf(blocks, wanted, BulkSpace::regionBytes(shape.ranks));
    // A block without a tile would not check the call.
    const uint64_t busy = std::min(blocks, divideUp(bytes, slice * ranks));
    return {static_cast<uint32_t>(busy),
            {slice, sliceOf(busy, shape.onGpu ? 2 * kPass : wanted, BulkSpace::kResultRegionBytes)}};
  }

 private:
  uint64_t workspace_ = 0;
};

#endif

}  // namespace weft::detail
