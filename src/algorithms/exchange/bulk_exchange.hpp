#pragma once

// An exchange of large parts. They are cut into slices, which the blocks take in turn, with one barrier for each.

#include <weft/device/team/bulk_call.hpp>
#include <weft/device/team/moves.hpp>

#include "algorithms/device/work.hpp"

namespace weft::detail {

template <class Math>
class BulkExchange : BulkCall {
 public:
  WEFT_DEVICE_INLINE BulkExchange(const TeamView& team, const Call& call, const Exchange& parts, const Math& math)
      : BulkCall(team, call), parts_(parts), math_(math) {}

  WEFT_DEVICE_INLINE bool run(const Placement& placement, PeerBuffers& buffers) const {
    return take(
        placement, buffers, placement.window != 0, [&] { return readInputs(buffers); },
        [&](bool agreed) { return goThroughScratch(buffers, agreed); });
  }

  /// On the CPU, with a `PeerReader`. If all ranks do this, each reads its parts where the others have them.
  template <class Reader>
  bool runSingleCopy(const Reader& reader, PeerBuffers& buffers) const {
    constexpr uint64_t kNoWindow = ~uint64_t{0};
    for (int peer = 0; peer < team_.size && epoch_.healthy; ++peer) team_.own->exposed[peer] = parts_.sent[peer].from;
    return take(
        Placement{kNoWindow, 0, {}, 0}, buffers, true,
        [&] { return meet(copyFromPeer(reader, buffers) || awaitAbortCause(team_, call_, epoch_)); },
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
    if (ok) collect(0, buffers, region * uint64_t{Scratch::kExchangeBytes});
    return endCall(team_, call_, epoch_, ok);
  }

 private:
  WEFT_DEVICE_INLINE uint64_t firstSlice() const { return uint64_t{call_.sliceBytes} * Block::index(); }
  WEFT_DEVICE_INLINE uint64_t sliceStep() const { return uint64_t{call_.sliceBytes} * Block::count(); }
  WEFT_DEVICE_INLINE uint32_t sliceOf(uint64_t bytes, uint64_t at) const {
    return static_cast<uint32_t>(smaller<uint64_t>(bytes - smaller(bytes, at), call_.sliceBytes));
  }
  // These stay within the part, which may be null if it is empty.
  WEFT_DEVICE_INLINE static const char* placeIn(const Exchange::Sent& part, uint64_t at) {
    return part.from + smaller(part.bytes, at);
  }
  WEFT_DEVICE_INLINE static char* placeIn(const Exchange::Received& part, uint64_t at) {
    return part.to + smaller(part.bytes, at);
  }

  /// Each block has its places side by side.
  WEFT_DEVICE_INLINE char* placeAt(Scratch* scratch, uint32_t region, uint32_t place) const {
    return scratch->exchange[region] + (Block::index() * parts_.places(team_.size) + place) * call_.sliceBytes;
  }

  /// A part waits with its receiver. One that is shared waits with its sender, unless that is the only one: then its
  /// blocks take turns among the receivers, so that all links carry it and none twice.
  WEFT_DEVICE_INLINE char* staged(int sender, int receiver, uint32_t region) const {
    int holder = receiver;
    if (!Math::kReduces && parts_.isShared) {
      const bool isProxied = WEFT_ON_GPU && parts_.sender != Exchange::kEveryone && team_.size > 1;
      holder = isProxied ? (sender + 1 + Block::index() % (team_.size - 1)) % team_.size : sender;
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
    stageMoves<kSparedWarps>(count, [&](uint32_t index) {
      const Exchange::Sent& part = parts_.sent[peerAt(index)];
      return Move{staged(team_.rank, peerAt(index), region), placeIn(part, at), sliceOf(part.bytes, at)};
    });
  }

  WEFT_DEVICE_INLINE void keepOwn(uint64_t at) const {
    if constexpr (!Math::kReduces) {
      const Exchange::Received& part = parts_.received[team_.rank];
      const Exchange::Sent own{parts_.sent[team_.rank].from, part.bytes};
      makeMoves<Toward::Output, 1>(
          1, [&](uint32_t) { return Move{placeIn(part, at), placeIn(own, at), sliceOf(part.bytes, at)}; });
    }
  }

  WEFT_DEVICE_INLINE void prefetchOwn(uint64_t at) const {
    const Exchange::Sent& own = parts_.sent[team_.rank];
    prefetchSpan(placeIn(own, at), sliceOf(own.bytes, at));
  }

  /// Peers write here again only after this block's next signal. With two ranks it costs more than it saves.
  WEFT_DEVICE_INLINE void discardStaged(uint32_t region) const {
    if (team_.size > 2) discardSpan(placeAt(team_.own, region, 0), parts_.places(team_.size) * call_.sliceBytes);
  }

  /// Notes where each peer's slices wait in the first region.
  WEFT_DEVICE_INLINE void locateStaged(PeerBuffers& buffers) const {
    forEachPeer(team_, [&](int peer) { return buffers.in[peer] = staged(peer, team_.rank, 0), true; });
  }

  /// Takes each peer's slice from `offset` in its buffer.
  WEFT_DEVICE_INLINE void collect(uint64_t at, const PeerBuffers& buffers, uint64_t offset) const {
    Math::kReduces ? reduce(at, buffers, offset, placeIn(parts_.received[team_.rank], at))
                   : copyIn(at, buffers, offset);
  }

  WEFT_DEVICE_INLINE void copyIn(uint64_t at, const PeerBuffers& buffers, uint64_t offset) const {
    makeMoves<Toward::Output>(team_.size - 1, [&](uint32_t index) {
      const Exchange::Received& part = parts_.received[peerAt(index)];
      return Move{placeIn(part, at), buffers.in[peerAt(index)] + offset, sliceOf(part.bytes, at)};
    });
  }

  WEFT_DEVICE_INLINE void reduce([[maybe_unused]] uint64_t at, [[maybe_unused]] const PeerBuffers& buffers,
                                 [[maybe_unused]] uint64_t offset, [[maybe_unused]] char* to) const {
    if constexpr (Math::kReduces) {
      const int self = team_.rank;
      const uint32_t bytes = sliceOf(parts_.received[self].bytes, at);
      if (bytes > 0) reduceSlice(math_, team_.size, self, buffers, offset, {to, parts_.sent[self].from + at, bytes});
    }
  }

  /// Apart, so that a kernel has one copy of it.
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
    return meet(abortFlag == 0 || awaitAbortCause(team_, call_, epoch_));
  }

  /// What is to be reduced comes through this rank's scratch, a slice at a time.
  template <class Reader>
  bool copyFromPeer(const Reader& reader, [[maybe_unused]] PeerBuffers& buffers) const {
    const auto read = [&](int peer, char* to, uint64_t at, uint64_t bytes) {
      return bytes == 0 || reader.read(team_, peer, to, team_.scratch[peer]->exposed[team_.rank] + at, bytes);
    };
    const Exchange::Received& own = parts_.received[team_.rank];
    if constexpr (Math::kReduces) {
      locateStaged(buffers);
      for (uint64_t at = 0; at < own.bytes; at += sliceStep()) {
        const auto stage = [&](int peer) {
          return read(peer, staged(peer, team_.rank, 0), at, sliceOf(own.bytes, at));
        };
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
    const uint64_t end = parts_.longest + (hasCollector ? sliceStep() : 0);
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
      const uint64_t offset = region * uint64_t{Scratch::kExchangeBytes};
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

  const Exchange& parts_;
  const Math& math_;
};

}  // namespace weft::detail
