#pragma once

// The protocol that a dispatch and a combine share. A rank writes to a half only with each peer's credit, which says
// that the peer is done with it. A call gives credit for all earlier ones as it starts, so where dispatches and
// combines take turns, it has come with the last call's flags. A flag follows all else that a call sends to a rank,
// credit too, so nothing is on its way to a rank that has finished.

#include "experts/step.hpp"

namespace weft::detail::experts {

/// What a kernel has of the team that launched it.
struct Launch {
  Watch watch;  ///< For this rank's own mistakes.
  uint64_t signature;
};

/// All threads of a block call its methods together, unless one says otherwise. They return false on a fault.
template <class Threads>
class Exchange {
 protected:
  using Group = BlockGroup<Threads>;

  WEFT_DEVICE_INLINE Exchange(const Step& step, const Launch& launch, Kind kind)
      : space_(step.space), step_(step), launch_(launch), kind_(kind) {
    // No block changes the counters before all have read them.
    const Counters& counters = *space_.counters;
    if (step.has(kOpen)) {
      number_ = loadInBlock(&counters.sent[kind]) + 1;
      flag_ = number_ + loadInBlock(&counters.sent[1 - kind]);
    } else {
      number_ = loadInBlock(&counters.received[kind]) + (step.has(kWait) ? 1 : 0);
      flag_ = loadInBlock(&counters.flags[kind][half()]);
    }
  }

  WEFT_DEVICE_INLINE uint32_t half() const { return static_cast<uint32_t>(number_) & (space_.halves - 1); }
  WEFT_DEVICE_INLINE uint64_t flag() const { return flag_; }
  WEFT_DEVICE_INLINE bool isNear(uint32_t rank) const { return space_.peers[rank].heap != nullptr; }
  WEFT_DEVICE_INLINE bool isMasked(uint32_t rank) const {
    return space_.masks != nullptr && rank != space_.rank && loadRelaxed(space_.masks + rank) != 0;
  }
  WEFT_DEVICE_INLINE Header* headerFrom(uint32_t rank) const { return headerFrom(rank, kind_, half()); }

  WEFT_DEVICE_INLINE bool open() const {
    // A rank that was lost stays masked, even if the caller has cleared its word.
    Group::block().forEach(space_.masks != nullptr ? space_.ranks : 0, [&](uint32_t rank) {
      if (rank != space_.rank && watchOf(rank).hasFault()) mask(rank);
    });
    bool isSound = true;
    if (Threads::block() == 0) {
      const uint64_t* received = space_.counters->received;
      const uint64_t credit =
          loadInBlock(received + kCombine) << 32U | (loadInBlock(received + kDispatch) & UINT32_MAX);
      forEachRank([&](uint32_t rank) {
        const Peer& peer = space_.peers[rank];
        if (peer.gateway == static_cast<int>(rank))
          isSound &= signal(space_.credit(heapOf(rank), peer.outbound), credit, rank);
      });
    }
    forEachRank([&](uint32_t rank) {
      const uint64_t* credit = space_.credit(space_.peers[rank].inboundHeap, space_.peers[rank].inbound);
      const auto hasCredit = [&] {
        const auto finished = static_cast<uint32_t>(loadAcquire(credit) >> 32U * kind_);
        return static_cast<int32_t>(finished + space_.halves - static_cast<uint32_t>(number_)) >= 0;
      };
      isSound = isSound && (rank == space_.rank || await(rank, hasCredit));
    });
    return Threads::allInBlock(isSound);
  }

  /// Once this block has sent its part. The last block then sees what all have written.
  WEFT_DEVICE_INLINE bool isLastBlock() const {
    if (Threads::blocks() == 1) return true;
    uint64_t* finished = &space_.counters->finishedBlocks;
    const bool isLast = Threads::thread() == 0 && passAddInDevice(finished, 1) + 1 == Threads::blocks();
    if (isLast) storeRelaxed(finished, 0);
    return !Threads::allInBlock(!isLast);
  }

  /// For that block. Other islands get the staged header, and what follows it up to `bytes`.
  WEFT_DEVICE_INLINE bool sendHeaders(uint64_t bytes, bool isInPlace) const {
    const auto fill = [&](Header* header) {
      header->tokens = step_.routing.tokens;
      header->isInPlace = isInPlace ? 1 : 0;
      WEFT_UNROLL
      for (uint32_t index = 0; index < kFields; ++index) header->shape[index] = ownField(index);
    };
    Header* staged = kind_ == kDispatch ? space_.routing(space_.own, half(), space_.stagingInbox())
                                        : space_.returnHeader(space_.own, half(), space_.ranks);
    if (space_.spansIslands()) {
      if (Threads::thread() == 0) fill(staged);
      Threads::allInBlock(true);
    }
    bool isSound = true;
    forEachRank([&](uint32_t rank) {
      const Peer& peer = space_.peers[rank];
      if (kind_ == kDispatch && peer.gateway != static_cast<int>(rank)) return;
      Header* header = kind_ == kDispatch ? space_.routing(heapOf(rank), half(), peer.outbound)
                                          : space_.returnHeader(heapOf(rank), half(), space_.rank);
      if (isNear(rank)) {
        fill(header);
      } else {
        isSound &= put(&header->tokens, &staged->tokens, bytes - sizeof header->flag, rank);
      }
      isSound = isSound && signal(&header->flag, flag_, rank);
    });
    if (Threads::thread() == 0) {
      storeRelaxed(&space_.counters->sent[kind_], number_);
      storeRelaxed(&space_.counters->flags[kind_][half()], flag_);
    }
    return Threads::allInBlock(isSound);
  }

  /// Afterwards the block sees all that the ranks have sent, but for those that are masked.
  WEFT_DEVICE_INLINE bool awaitHeaders(bool notesWaits) const {
    bool isSound = true;
    forEachRank([&](uint32_t rank) {
      int64_t* waited = notesWaits && step_.waits != nullptr ? step_.waits + rank : nullptr;
      const int64_t start = waited != nullptr ? nowNanoseconds() : 0;
      const Header* header = headerFrom(rank);
      isSound = isSound && await(rank, [&] { return loadAcquire(&header->flag) == flag_; }) &&
                (isMasked(rank) || hasSameShape(*header, rank));
      if (waited != nullptr) *waited += nowNanoseconds() - start;
    });
    return Threads::allInBlock(isSound);
  }

  /// For one block. The call's rows are still read until the next call starts.
  WEFT_DEVICE_INLINE void close() const {
    if (Threads::thread() == 0) storeRelaxed(&space_.counters->received[kind_], number_);
  }

  // The rest are for one thread.

  /// To another island, from this rank's own block. `to` is the address in this rank's.
  WEFT_DEVICE_INLINE bool put(void* to, const void* from, uint64_t bytes, uint32_t rank) const {
    return step_.heap.startPut(static_cast<char*>(to), static_cast<const char*>(from), bytes, static_cast<int>(rank)) ||
           mask(rank);
  }
  WEFT_DEVICE_INLINE bool awaitPuts(uint32_t rank) const {
    return step_.heap.core_->finish({static_cast<int>(rank), 0}) || mask(rank);
  }
  WEFT_DEVICE_INLINE bool refuse(FaultCause cause, uint64_t expected, uint64_t seen) const {
    recordFault(launch_.watch, cause, Awaited::Nothing, expected, seen);
    return false;
  }

  const Space& space_;

 private:
  /// For this thread's share of the ranks that are not masked.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachRank(Visit visit) const {
    Group::block().forEach(space_.ranks, [&](uint32_t rank) {
      if (!isMasked(rank)) visit(rank);
    });
  }

  /// The heap's calls name a rank that is not mapped by this rank's own addresses.
  WEFT_DEVICE_INLINE char* heapOf(uint32_t rank) const { return isNear(rank) ? space_.peers[rank].heap : space_.own; }
  WEFT_DEVICE_INLINE Watch watchOf(uint32_t rank) const { return step_.heap.core_->peers[rank].watch; }

  WEFT_DEVICE_INLINE Header* headerFrom(uint32_t rank, uint32_t kind, uint32_t half) const {
    const Peer& peer = space_.peers[rank];
    return kind == kDispatch ? space_.routing(peer.inboundHeap, half, peer.inbound)
                             : space_.returnHeader(space_.own, half, rank);
  }

  /// For a rank that has failed. Whether the call can go on without it.
  WEFT_DEVICE_INLINE bool mask(uint32_t rank) const {
    if (space_.masks != nullptr) storeRelaxed(space_.masks + rank, 1);
    return space_.masks != nullptr;
  }

  /// Pairs with the acquires in `open` and `awaitHeaders`.
  WEFT_DEVICE_INLINE bool signal(uint64_t* word, uint64_t value, uint32_t rank) const {
    if (!isNear(rank))
      return isMasked(rank) || step_.heap.signal(word, value, SignalOp::Set, static_cast<int>(rank)) || mask(rank);
    storeRelease(word, value);
    return true;
  }

  /// It also ends if the rank has made the other kind of call instead of this one.
  template <class Ready>
  WEFT_DEVICE_INLINE bool await(uint32_t rank, Ready ready) const {
    bool differs = false;
    const auto isDecided = [&] {
      if (ready()) return true;
      for (uint32_t half = 0; half < space_.halves; ++half) {
        differs |= loadRelaxed(&headerFrom(rank, 1 - kind_, half)->flag) == flag_;
      }
      return differs;
    };
    const auto stall = [&] { return Stall{watchOf(rank), Awaited::Transfer, launch_.signature, 0}; };
    if (!waitUntil(isDecided, stall)) return mask(rank);
    return !differs || disagree(rank, ExpertField::Call, kind_, 1 - kind_);
  }

  WEFT_DEVICE_INLINE uint32_t ownField(uint32_t index) const {
    const bool isOnDevice = kind_ == kCombine && index == static_cast<uint32_t>(ExpertField::Dispatch);
    return isOnDevice ? step_.handleHeader()->dispatch : step_.shape[index];
  }

  WEFT_DEVICE_INLINE bool hasSameShape(const Header& header, uint32_t rank) const {
    uint32_t different = kFields;
    uint32_t own = 0;
    uint32_t theirs = 0;
    WEFT_UNROLL
    for (uint32_t index = kFields; index-- > 0;) {
      const uint32_t given = header.shape[index];
      // Weights that nobody wants may be sent or not.
      const bool isOfWeights = index == static_cast<uint32_t>(ExpertField::Weights);
      const uint32_t wanted = !isOfWeights ? ownField(index) : step_.wantsWeights ? 1 : given;
      if (given == wanted) continue;
      different = index;
      own = wanted;
      theirs = given;
    }
    return different == kFields || disagree(rank, static_cast<ExpertField>(different), own, theirs);
  }

  /// A mask must not hide that.
  WEFT_DEVICE_INLINE bool disagree(uint32_t rank, ExpertField field, uint32_t own, uint32_t theirs) const {
    const uint64_t expected = static_cast<uint64_t>(field) << 32U | own;
    const uint64_t seen = uint64_t{rank} << 32U | theirs;
    recordFault(watchOf(rank), FaultCause::DifferentShapes, Awaited::Nothing, expected, seen);
    return refuse(FaultCause::DifferentShapes, expected, seen);
  }

  const Step& step_;
  const Launch launch_;
  const Kind kind_;
  uint64_t number_;  ///< Among the calls of its kind.
  uint64_t flag_;
};

}  // namespace weft::detail::experts
