#pragma once

// An exchange of large parts. They are cut into slices, which the blocks take in turn, with one barrier for each.

#include "algorithms/exchange/parts.hpp"

namespace weft::detail {

struct BulkExchangeKernel {
  static constexpr uint32_t kThreads = kBulkThreads;
  static constexpr bool kHasFixedRanks = true;
  static constexpr bool kMayOverlap = true;

  Exchange parts;
  uint64_t workspace;
  uint32_t sliceBytes = 0;
  /// No slice crosses the end of a scattered row, so the blocks count each row as this long.
  uint32_t rowPitch = 0;
  uint64_t end = 0;  ///< Of the longest part, as they count.
  Placement placement{};

  template <class Math>
  WEFT_DEVICE_INLINE bool operator()(const TeamView& team, const KernelCall& call, const Math& math) const;
};

template <class Math>
class BulkExchangeSteps : BulkCall {
 public:
  WEFT_DEVICE_INLINE BulkExchangeSteps(const TeamView& team, const KernelCall& call, const BulkExchangeKernel& kernel,
                                       const Math& math)
      : BulkCall(team, call), kernel_(kernel), parts_(kernel.parts), math_(math) {}

  WEFT_DEVICE_INLINE bool run(PeerBuffers& buffers) const {
    return runCall(
        kernel_.placement, buffers, kernel_.placement.window != 0, [&] { return readInputs(buffers); },
        [&](bool agreed) { return goThroughScratch(buffers, agreed); });
  }

  /// On the CPU. If all ranks do this, each reads its parts where the others have them.
  bool runSingleCopy(const SingleCopyReader& reader, PeerBuffers& buffers) const {
    constexpr uint64_t kNoWindow = ~uint64_t{0};
    for (int peer = 0; peer < team_.size && epoch_.healthy; ++peer)
      spaceIn(team_.own)->exposed[peer] = parts_.sent[peer].from;
    return runCall(
        Placement{kNoWindow, 0, {}}, buffers, true,
        [&] { return barrier(copyFromPeer(reader, buffers) || awaitAbortCause(team_, call_, epoch_)); },
        [&](bool agreed) { return goThroughScratch(buffers, agreed); });
  }

  /// For parts of one slice, on the CPU, where the header can be the signal: its packets are released and acquired.
  bool mirror(PeerBuffers& buffers) const {
    const uint32_t region = epoch_.half();
    if (epoch_.healthy) {
      push<0>(0, region);
      sendHeaders(team_, call_, nullptr, epoch_);
      keepOwn(0);
    }
    const bool ok = epoch_.healthy && checkSameCall(team_, call_, epoch_);
    locateStaged(buffers);
    if (ok) collect(0, buffers, region * uint64_t{BulkSpace::kExchangeBytes});
    return endCall(team_, call_, epoch_, ok);
  }

 private:
  WEFT_DEVICE_INLINE BulkSpace* spaceIn(Scratch* scratch) const {
    return TeamView::workspaceIn<BulkSpace>(scratch, kernel_.workspace);
  }
  WEFT_DEVICE_INLINE uint64_t firstSlice() const { return uint64_t{kernel_.sliceBytes} * Block::index(); }
  WEFT_DEVICE_INLINE uint64_t sliceStep() const { return uint64_t{kernel_.sliceBytes} * Block::count(); }

  struct Slice {
    uint64_t offset;  ///< It stays within the part, which may be null if it is empty.
    uint32_t bytes;
  };

  WEFT_DEVICE_INLINE Slice sliceOf(uint64_t partBytes, uint64_t at, int member, bool isSent) const {
    const Exchange::ScatteredRows& rows = parts_.rows;
    if (__builtin_expect(rows.ranks == nullptr, 1)) {
      const uint64_t offset = smaller(partBytes, at);
      return {offset, static_cast<uint32_t>(smaller<uint64_t>(partBytes - offset, kernel_.sliceBytes))};
    }
    const uint32_t row = static_cast<uint32_t>(at) / kernel_.rowPitch;
    const uint32_t inRow = static_cast<uint32_t>(at) - row * kernel_.rowPitch;
    if (row * rows.bytes >= partBytes) return {0, 0};
    const uint64_t begin =
        isSent == rows.areSent ? rows.ranks[rows.first[member] + row] * rows.stride : row * rows.bytes;
    return {begin + inRow, smaller(rows.bytes - inRow, kernel_.sliceBytes)};
  }
  WEFT_DEVICE_INLINE Move sending(int receiver, uint64_t at, char* to) const {
    const Slice slice = sliceOf(parts_.sent[receiver].bytes, at, receiver, true);
    return {to, parts_.sent[receiver].from + slice.offset, slice.bytes};
  }
  WEFT_DEVICE_INLINE Move receiving(int sender, uint64_t at, const char* from) const {
    const Slice slice = sliceOf(parts_.received[sender].bytes, at, sender, false);
    return {parts_.received[sender].to + slice.offset, from, slice.bytes};
  }
  WEFT_DEVICE_INLINE Move keeping(uint64_t at) const {
    return receiving(team_.rank, at, sending(team_.rank, at, nullptr).from);
  }

  /// Each block has its places side by side.
  WEFT_DEVICE_INLINE char* placeAt(Scratch* scratch, uint32_t region, uint32_t place) const {
    return spaceIn(scratch)->exchange[region] +
           (Block::index() * parts_.places(team_.size) + place) * kernel_.sliceBytes;
  }

  /// A part waits with its receiver. One that is shared waits with its sender, unless that is the only one: then its
  /// blocks take turns among the receivers, so that all links carry it and none twice.
  WEFT_DEVICE_INLINE char* staged(int sender, int receiver, uint32_t region) const {
    int holder = receiver;
    if (!Math::kReduces && parts_.isShared) {
      const bool isRelayed = WEFT_ON_GPU && parts_.sender != Exchange::kEveryone && team_.size > 1;
      holder = isRelayed ? (sender + 1 + Block::index() % (team_.size - 1)) % team_.size : sender;
    }
    const uint32_t place = parts_.places(team_.size) == 1 ? 0 : sender - (sender > receiver ? 1 : 0);
    return placeAt(team_.scratch[holder], region, place);
  }

  /// The ranks from the next one on, so that they do not all turn to the same at once.
  WEFT_DEVICE_INLINE int peerAt(uint32_t index) const {
    const int peer = team_.rank + 1 + static_cast<int>(index);
    return peer < team_.size ? peer : peer - team_.size;
  }

  template <uint32_t kSparedWarps>
  WEFT_DEVICE_INLINE void push(uint64_t at, uint32_t region) const {
    const uint32_t count = smaller(team_.size - 1, parts_.isShared ? 1 : int{kMaxRanks});
    const auto moveOf = [&](uint32_t index) {
      return sending(peerAt(index), at, staged(team_.rank, peerAt(index), region));
    };
    if constexpr (Math::kReduces) {
      if (Math::scales(call_)) return math_.scale(call_, count, moveOf);
    }
    stageMoves<kSparedWarps>(count, moveOf);
  }

  WEFT_DEVICE_INLINE void keepOwn(uint64_t at) const {
    if constexpr (!Math::kReduces) makeMoves<Toward::Output, 1>(1, [&](uint32_t) { return keeping(at); });
  }

  WEFT_DEVICE_INLINE void prefetchOwn(uint64_t at) const {
    const Move own = sending(team_.rank, at, nullptr);
    prefetchSpan(own.from, own.bytes);
  }

  /// Peers write here again only after this block's next signal. With two ranks it costs more than it saves.
  WEFT_DEVICE_INLINE void discardStaged(uint32_t region) const {
    if (team_.size <= 2 || team_.isInHostMemory) return;
    discardSpans(1, parts_.places(team_.size) * kernel_.sliceBytes,
                 [&](uint32_t) { return placeAt(team_.own, region, 0); });
  }

  /// Notes where each peer's slices wait in the first region.
  WEFT_DEVICE_INLINE void locateStaged(PeerBuffers& buffers) const {
    forEachPeer(team_, [&](int peer) {
      buffers.in[peer] = staged(peer, team_.rank, 0);
      return true;
    });
  }

  /// Takes each peer's slice from `offset` in its buffer.
  WEFT_DEVICE_INLINE void collect(uint64_t at, const PeerBuffers& buffers, uint64_t offset) const {
    if constexpr (Math::kReduces) {
      reduce(at, buffers, offset, keeping(at).to);
    } else {
      copyIn(at, buffers, offset);
    }
  }

  WEFT_DEVICE_INLINE void copyIn(uint64_t at, const PeerBuffers& buffers, uint64_t offset) const {
    makeMoves<Toward::Output>(team_.size - 1, [&](uint32_t index) {
      return receiving(peerAt(index), at, buffers.in[peerAt(index)] + offset);
    });
  }

  WEFT_DEVICE_INLINE void reduce([[maybe_unused]] uint64_t at, [[maybe_unused]] const PeerBuffers& buffers,
                                 [[maybe_unused]] uint64_t offset, [[maybe_unused]] char* to) const {
    if constexpr (Math::kReduces) {
      const int self = team_.rank;
      Move own = sending(self, at, to);
      if (own.bytes == 0) return;
      if (Math::scales(call_)) {
        math_.scale(call_, 1, [&](uint32_t) { return own; });
        Block::all(true);
        own.from = to;
      }
      reduceSlice(math_, team_.size, self, buffers, offset, own);
    }
  }

  /// Not inlined, so that a kernel has one copy of it.
  WEFT_DEVICE_OUTLINE static void reduceSlice(Math math, int ranks, int self, const PeerBuffers& buffers,
                                              uint64_t offset, Move own) {
    math.reduceInto(
        ranks, [&](int rank) { return rank == self ? own.from : buffers.in[rank] + offset; }, self, own.to, own.bytes);
  }

  WEFT_DEVICE_INLINE bool readInputs(const PeerBuffers& buffers) const {
    uint64_t abortFlag = 0;
    for (uint64_t at = firstSlice(); at < parts_.longest && abortFlag == 0; at += sliceStep()) {
      abortFlag = loadRelaxed(&team_.own->abortFlag);  // Not needed before the next slice, so nobody waits for it.
      keepOwn(at);
      collect(at, buffers, parts_.directOffset + at);
    }
    return barrier(abortFlag == 0 || awaitAbortCause(team_, call_, epoch_));
  }

  /// What is to be reduced comes through this rank's scratch, a slice at a time.
  bool copyFromPeer(const SingleCopyReader& reader, [[maybe_unused]] PeerBuffers& buffers) const {
    const auto read = [&](int peer, char* to, uint64_t at, uint64_t bytes) {
      return bytes == 0 || reader.read(team_, peer, to, spaceIn(team_.scratch[peer])->exposed[team_.rank] + at, bytes);
    };
    const Exchange::Received& own = parts_.received[team_.rank];
    if constexpr (Math::kReduces) {
      locateStaged(buffers);
      for (uint64_t at = 0; at < own.bytes; at += sliceStep()) {
        const auto stage = [&](int peer) { return read(peer, staged(peer, team_.rank, 0), at, keeping(at).bytes); };
        if (!forEachPeer(team_, stage)) return false;
        collect(at, buffers, 0);
      }
    } else {
      for (uint64_t at = 0; at < own.bytes; at += sliceStep()) keepOwn(at);
      for (int index = 0; index < team_.size - 1; ++index) {
        const Exchange::Received& part = parts_.received[peerAt(index)];
        if (!read(peerAt(index), part.to, 0, part.bytes)) return false;
      }
    }
    return true;
  }

  /// A round's slices are pushed while the barrier of the round before is under way, so rounds go through three
  /// regions. The first is written before the call is checked, while a peer may still be reading the last call's, so
  /// calls take turns with that one.
  WEFT_DEVICE_INLINE uint32_t regionAfter(uint32_t region) const {
    return region < 2 ? 2 : region == 2 ? 3 : epoch_.half();
  }

  WEFT_DEVICE_INLINE bool goThroughScratch(PeerBuffers& buffers, bool agreed) const {
    const bool hasCollector = Math::kReduces && parts_.collector != Exchange::kEveryone;
    const uint64_t end = kernel_.end + (hasCollector ? sliceStep() : 0);
    uint32_t region = epoch_.half();
    locateStaged(buffers);
    push<0>(firstSlice(), region);
    if (!arrive(agreed || checkSameCall(team_, call_, epoch_))) return false;
    for (uint64_t at = firstSlice();; at += sliceStep(), region = regionAfter(region)) {
      const bool isLast = at + sliceStep() >= end;
      if constexpr (Math::kReduces) prefetchOwn(at);
      if (!isLast) push<1>(at + sliceStep(), regionAfter(region));  // The first warp is busy with the barrier.
      keepOwn(at);
      if (!awaitPeers()) return false;
      const uint64_t offset = region * uint64_t{BulkSpace::kExchangeBytes};
      if (!hasCollector) {
        collect(at, buffers, offset);
      } else if (team_.rank != parts_.collector) {
        reduce(at, buffers, offset, staged(team_.rank, parts_.collector, regionAfter(region)));
      } else if (at != firstSlice()) {
        copyIn(at - sliceStep(), buffers, offset);
      }
      if (isLast) return true;
      if constexpr (Math::kReduces) discardStaged(region);
      arrive(true);
    }
  }

  const BulkExchangeKernel& kernel_;
  const Exchange& parts_;
  const Math& math_;
};

template <class Math>
WEFT_DEVICE_INLINE bool BulkExchangeKernel::operator()(const TeamView& team, const KernelCall& call,
                                                       const Math& math) const {
  WEFT_SHARED PeerBuffers buffers;
  return BulkExchangeSteps<Math>(team, call, *this, math).run(buffers);
}

#if !WEFT_COMPILES_KERNELS

/// Calls `run(steps, buffers)` on this thread.
template <class Run>
void exchangeOnCpu(Launcher& launcher, const CheckedCall& call, const BulkExchangeKernel& kernel, Run run) {
  const auto body = [&](const TeamView& team, const KernelCall& arguments, const auto& math) {
    PeerBuffers buffers;
    return run(BulkExchangeSteps(team, arguments, kernel, math), buffers);
  };
  if (kernel.parts.reduces) return launcher.launchOnCpu<CpuMath>(call, body);
  launcher.launchOnCpu<NoMath>(call, body);
}

class BulkExchange final : public ExchangeAlgorithm {
 public:
  BulkExchange() : ExchangeAlgorithm("bulk") {}

  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kBulkWorkspace}; }
  void prepare(Launcher& launcher) override {
    loadReducingKernels<BulkExchangeKernel>(launcher);
    launcher.load(findCopyingKernel<BulkExchangeKernel>());
    workspace_ = launcher.offsetOf(kBulkWorkspace);
  }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    const TeamShape& shape = launcher.shape();
    const int self = launcher.view().rank;
    BulkExchangeKernel kernel{
        sharesReduction(shape, call) ? sharedReductionOf(shape.ranks, self, call) : partsOf(launcher, call),
        workspace_};
    const Grid grid{cutIntoSlices(shape, kernel), kBulkThreads};
    if (peersMayReadInput(call)) kernel.placement = launcher.placementOf(call.in, call.inBytes);

    if (!shape.onGpu && kernel.placement.window == 0 && !call.scalar && !needsBulk(call)) {
      const SingleCopyReader& reader = launcher.singleCopyReader();
      const auto run = [&](const auto& steps, PeerBuffers& buffers) { return steps.runSingleCopy(reader, buffers); };
      if (exposes(reader, kernel.parts, launcher.view())) return exchangeOnCpu(launcher, call, kernel, run);
    }
    if (!kernel.parts.reduces) return launchCopying(launcher, call, grid, kernel);
    launchReducing(launcher, call, grid, kernel, fixedRanksFor(call, shape.ranks));
  }

  /// Sets the length of a slice, so that all blocks have the same work in every round, and returns their number.
  static uint32_t cutIntoSlices(const TeamShape& shape, BulkExchangeKernel& kernel) {
    const uint64_t shortest = std::max<uint64_t>(16 * kKiB / shape.ranks, 2 * kKiB);
    const uint64_t most = std::min(mostBulkBlocks(shape), shape.maxBlocks - kernel.parts.sparedBlocks);
    uint64_t busy = std::clamp<uint64_t>(kernel.parts.longest / shortest, 1, most);
    do {
      busy = cutForBlocks(shape, kernel, inPairs(busy));
    } while (busy != inPairs(busy));
    return busy;
  }

 private:
  /// Returns how many of the blocks have a slice.
  static uint64_t cutForBlocks(const TeamShape& shape, BulkExchangeKernel& kernel, uint64_t blocks) {
    const Exchange& exchange = kernel.parts;
    constexpr uint64_t kSliceUnit = 512;
    const uint64_t places = exchange.places(shape.ranks);
    const uint64_t room = std::min(tileBytesFor(shape, exchange, blocks), BulkSpace::kExchangeBytes / blocks) / places;
    const uint64_t longest = (room < kMoveUnitBytes ? room : room / kMoveUnitBytes * kMoveUnitBytes) / kSliceUnit;
    const uint64_t units = std::max<uint64_t>(divideUp(exchange.longest, blocks * kSliceUnit), 1);
    kernel.sliceBytes = std::min(units, longest) * kSliceUnit;
    kernel.end = exchange.longest;
    if (const Exchange::ScatteredRows& rows = exchange.rows; rows.ranks != nullptr) {
      const uint32_t slicesInRow = divideUp(rows.bytes, kernel.sliceBytes);
      kernel.sliceBytes = roundUp<uint32_t>(divideUp(rows.bytes, slicesInRow), kSliceUnit);
      kernel.rowPitch = roundUp(rows.bytes, kernel.sliceBytes);
      kernel.end = exchange.longest / rows.bytes * kernel.rowPitch;
    }
    return std::clamp<uint64_t>(divideUp<uint64_t>(kernel.end, kernel.sliceBytes), 1, blocks);
  }

  /// What a block stages in one round. Long tiles need fewer barriers, and short ones stay in a GPU's cache.
  static uint64_t tileBytesFor(const TeamShape& shape, const Exchange& exchange, uint64_t blocks) {
    constexpr uint64_t kLong = 112 * kKiB;
    const bool fitsOneRound = exchange.longest * exchange.places(shape.ranks) <= blocks * kLong;
    const bool isRelayedBroadcast = exchange.isShared && exchange.sender != Exchange::kEveryone && shape.ranks > 2;
    // More than two ranks drop from the cache what they have reduced, and a pair with one receiver stages half as much.
    const bool sparesCache = exchange.reduces && (shape.ranks > 2 || exchange.hasOneReceiver);
    return !shape.onGpu || fitsOneRound || isRelayedBroadcast || sparesCache ? kLong : kLong / 2;
  }

  /// On every rank it must be the call's own input, stay as it is, and need no scalar.
  static bool peersMayReadInput(const CheckedCall& call) {
    using enum Collective;
    const Collective kind = call.collective;
    return (kind == ReduceScatter && !call.scalar) || kind == AllGather || (kind == AllToAll && call.in != call.out);
  }

  static bool exposes(const SingleCopyReader& reader, const Exchange& parts, const TeamView& team) {
    // For a lone rank that reduces, the others' copies cost no time.
    if ((parts.reduces && parts.hasOneReceiver) || !reader.suits(parts.longest)) return false;
    for (int peer = 0; peer < team.size; ++peer) {
      const Exchange::Sent& part = parts.sent[peer];
      if (peer == team.rank || part.bytes == 0) continue;
      const bool isOverwritten =
          !parts.reduces && parts.received[peer].bytes > 0 && parts.received[peer].to == part.from;
      if (isOverwritten || !reader.canExpose(part.from)) return false;
    }
    return true;
  }

  uint64_t workspace_ = 0;
};

/// On the CPU, short parts go as one slice, without a barrier.
class MirrorExchange final : public ExchangeAlgorithm {
 public:
  MirrorExchange() : ExchangeAlgorithm("mirror") {}

  Support supports(const TeamShape& shape, const CheckedCall& call) const override {
    return !shape.onGpu && call.bytes <= 16 * kKiB && !needsBulk(call) ? Support::ByDefault : Support::None;
  }
  std::vector<Workspace> workspaces(bool /*onGpu*/) const override { return {kBulkWorkspace}; }
  void prepare(Launcher& launcher) override { workspace_ = launcher.offsetOf(kBulkWorkspace); }

  void launch(Launcher& launcher, const CheckedCall& call) override {
    const BulkExchangeKernel kernel{partsOf(launcher, call), workspace_, roundUp<uint32_t>(call.bytes, 512)};
    exchangeOnCpu(launcher, call, kernel,
                  [](const auto& steps, PeerBuffers& buffers) { return steps.mirror(buffers); });
  }

 private:
  uint64_t workspace_ = 0;
};

#endif

}  // namespace weft::detail
