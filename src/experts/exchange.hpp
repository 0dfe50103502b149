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
  bool isHealthy;  ///< As this thread has seen the team.
};

/// All threads of a block call its methods together, unless one says otherwise. They return false on a fault.
/// `kIsDirect` is the `Space`'s `isDirect`.
template <class Threads, bool kIsDirect>
class Exchange {
 protected:
  using Group = BlockGroup<Threads>;
  static constexpr bool kHasLaneForRank = kIsDirect && Threads::kLanes >= kMaxRanks;

  /// It only loads, so that all that a kernel needs first is under way at once.
  WEFT_DEVICE_INLINE Exchange(const Step& step, Kind kind) : space_(step.space), step_(step), kind_(kind) {
    if (kHasLaneForRank) forEachRank([&](uint32_t rank) { firstCredit_ = loadCredit(rank); });
    if (kind == kCombine) dispatch_ = step.handleHeader()->dispatch;
    const Counters& counters = *space_.counters;
    const uint64_t sent = loadInBlock(&counters.sent[kind]) / Counters::kUnit;
    const uint64_t others = loadInBlock(&counters.sent[1 - kind]) / Counters::kUnit;
    const uint64_t dispatches = loadInBlock(&counters.received[kDispatch]) / Counters::kUnit;
    const uint64_t combines = loadInBlock(&counters.received[kCombine]) / Counters::kUnit;
    const uint64_t flags[2] = {loadInBlock(&counters.flags[kind][0]), loadInBlock(&counters.flags[kind][1])};
    credit_ = combines << 32U | (dispatches & UINT32_MAX);
    const uint64_t received = kind == kDispatch ? dispatches : combines;
    number_ = static_cast<uint32_t>(step.has(kOpen) ? sent + 1 : received + (step.has(kWait) ? 1 : 0));
    const uint64_t latest = half() == 0 ? flags[0] : flags[1];
    flag_ = step.has(kOpen) ? (sent + 1 + others) * Counters::kUnit : latest;
    rise_ = flag_ - latest;
  }

  WEFT_DEVICE_INLINE uint32_t half() const { return number_ & (space_.halves - 1); }
  /// Among the calls of both kinds.
  WEFT_DEVICE_INLINE uint32_t callNumber() const { return static_cast<uint32_t>(flag_ / Counters::kUnit); }
  /// True in one block, which does what is done once.
  WEFT_DEVICE_INLINE bool leads() const { return leads_; }
  WEFT_DEVICE_INLINE Peer peerOf(uint32_t rank) const {
    return kIsDirect ? Peer{space_.heaps[rank], space_.own, rank, static_cast<int>(rank), space_.rank}
                     : space_.peers[rank];
  }
  WEFT_DEVICE_INLINE uint32_t rankInIsland(uint32_t member) const { return kIsDirect ? member : space_.island[member]; }
  WEFT_DEVICE_INLINE bool spansIslands() const { return !kIsDirect && space_.spansIslands(); }
  WEFT_DEVICE_INLINE bool hasMasks() const { return !kIsDirect && space_.masks != nullptr; }
  WEFT_DEVICE_INLINE bool isNear(uint32_t rank) const { return kIsDirect || space_.peers[rank].heap != nullptr; }
  WEFT_DEVICE_INLINE bool isMasked(uint32_t rank) const {
    return hasMasks() && rank != space_.rank && loadRelaxed(space_.masks + rank) != 0;
  }
  WEFT_DEVICE_INLINE Header* headerFrom(uint32_t rank) const { return headerFrom(rank, kind_, half()); }

  /// Runs `kOpen`, and counts the halves of the call that this kernel makes. `closes` if it takes the call's rows,
  /// which are then read until the next call starts.
  WEFT_DEVICE_INLINE bool begin(const Launch& launch, bool closes) {
    launch_ = launch;
    // A fault may come between two threads' looks, and they must take the same way.
    if (!Threads::allInBlock(launch.isHealthy && (!step_.has(kOpen) || open()))) return false;
    if (kIsDirect && leads_ && step_.has(kSend)) forEachRank([&](uint32_t rank) { fill(headerFor(rank)); });
    if (Threads::thread() != 0) return true;
    Counters& counters = *space_.counters;
    const uint64_t weight = shareOf(Counters::kUnit);
    if (step_.has(kSend)) addRelaxed(&counters.sent[kind_], weight);
    if (step_.has(kSend) && Threads::block() == 0) storeRelaxed(&counters.flags[kind_][half()], flag_);
    if (closes) addRelaxed(&counters.received[kind_], weight);
    return true;
  }

  /// Once this block has sent its part and joined. Unless `allSend`, no block has sent anything. A header and what
  /// follows it take `bytes`.
  WEFT_DEVICE_INLINE bool setFlags(bool allSend, uint64_t bytes) {
    if (kIsDirect) {
      // Each block adds its share, so none has to wait for the others.
      if (!allSend && !leads_) return true;
      forEachRank([&](uint32_t rank) { addRelease(&headerFor(rank)->flag, allSend ? shareOf(rise_) : rise_); });
      return true;
    }
    if (allSend) leads_ = isLastBlock();
    return !leads_ || sendHeaders(bytes);
  }

  /// Afterwards the block sees all that the ranks have sent, but for those that are masked.
  WEFT_DEVICE_INLINE bool awaitHeaders() const {
    bool isSound = true;
    forEachRank([&](uint32_t rank) {
      int64_t* waited = leads_ && step_.waits != nullptr ? step_.waits + rank : nullptr;
      const int64_t start = waited != nullptr ? nowNanoseconds() : 0;
      const Header* header = headerFrom(rank);
      const Shape own = ownShape();
      isSound = isSound && await(rank, [&] { return loadAcquire(&header->flag) == flag_; }) &&
                (isMasked(rank) || hasSameShape(own, header->shape, rank));
      if (waited != nullptr) *waited += nowNanoseconds() - start;
    });
    return Threads::allInBlock(isSound);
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
  /// This block's share of a sum of whole units that the grid adds up. There are fewer blocks than a unit, so no part
  /// of the sum is a multiple of it.
  WEFT_DEVICE_INLINE static uint64_t shareOf(uint64_t sum) {
    return Threads::block() == 0 ? sum - (Threads::blocks() - 1) : 1;
  }

  /// The last block then sees what all have written.
  WEFT_DEVICE_INLINE bool isLastBlock() const {
    if (Threads::blocks() == 1) return true;
    uint64_t* finished = &space_.counters->finishedBlocks;
    const bool isLast = Threads::thread() == 0 && passAddInDevice(finished, 1) + 1 == Threads::blocks();
    if (isLast) storeRelaxed(finished, 0);
    return !Threads::allInBlock(!isLast);
  }

  /// For that block. Other islands get the staged header, and what follows it up to `bytes`.
  WEFT_DEVICE_INLINE bool sendHeaders(uint64_t bytes) const {
    Header* staged = kind_ == kDispatch ? space_.routing(space_.own, half(), space_.stagingInbox())
                                        : space_.returnHeader(space_.own, half(), space_.ranks);
    if (spansIslands()) {
      if (Threads::thread() == 0) fill(staged);
      Threads::allInBlock(true);
    }
    bool isSound = true;
    forEachRank([&](uint32_t rank) {
      if (kind_ == kDispatch && peerOf(rank).gateway != static_cast<int>(rank)) return;
      Header* header = headerFor(rank);
      if (isNear(rank)) {
        fill(header);
      } else {
        isSound &= put(&header->tokens, &staged->tokens, bytes - sizeof header->flag, rank);
      }
      isSound = isSound && signal(&header->flag, flag_, rank);
    });
    return Threads::allInBlock(isSound);
  }

  WEFT_DEVICE_INLINE Header* headerFor(uint32_t rank) const {
    return kind_ == kDispatch ? space_.routing(heapOf(rank), half(), peerOf(rank).outbound)
                              : space_.returnHeader(heapOf(rank), half(), space_.rank);
  }
  WEFT_DEVICE_INLINE void fill(Header* header) const {
    header->tokens = step_.routing.tokens;
    header->isInPlace = step_.isInPlace ? 1 : 0;
    header->shape = ownShape();
  }

  /// This thread's part.
  WEFT_DEVICE_INLINE bool open() const {
    // A rank that was lost stays masked, even if the caller has cleared its word.
    Group::block().forEach(hasMasks() ? space_.ranks : 0, [&](uint32_t rank) {
      if (rank != space_.rank && watchOf(rank).hasFault()) mask(rank);
    });
    bool isSound = true;
    if (Threads::block() == 0) forEachRank([&](uint32_t rank) { isSound &= giveCredit(rank); });
    const auto suffices = [&](uint64_t credit) {
      return static_cast<int32_t>(static_cast<uint32_t>(credit >> 32U * kind_) + space_.halves - number_) >= 0;
    };
    forEachRank([&](uint32_t rank) {
      if (rank == space_.rank || __builtin_expect(kHasLaneForRank && suffices(firstCredit_), 1)) return;
      isSound = isSound && await(rank, [&] { return suffices(loadCredit(rank)); });
    });
    return isSound;
  }

  /// Credit only holds back stores. They follow the barrier in `begin`, whose outcome depends on this load, and a GPU
  /// does not store on speculation.
  WEFT_DEVICE_INLINE uint64_t loadCredit(uint32_t rank) const {
    const uint64_t* word = space_.credit(peerOf(rank).inboundHeap, peerOf(rank).inbound);
    return WEFT_ON_GPU ? loadRelaxed(word) : loadAcquire(word);
  }

  WEFT_DEVICE_INLINE bool giveCredit(uint32_t rank) const {
    const Peer peer = peerOf(rank);
    if (peer.gateway != static_cast<int>(rank)) return true;
    uint64_t* word = space_.credit(heapOf(rank), peer.outbound);
    if (!WEFT_ON_GPU || !isNear(rank)) return signal(word, credit_, rank);
    storeRelaxed(word, credit_);  // The reads that it vouches for were those of kernels that have ended.
    return true;
  }

  /// For this thread's share of the ranks that are not masked.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachRank(Visit visit) const {
    if (kHasLaneForRank) {
      const uint32_t rank = Threads::thread() - (Threads::kWarps - 1) * Threads::kLanes;
      if (rank < space_.ranks) visit(rank);
      return;
    }
    Group::block().forEach(space_.ranks, [&](uint32_t rank) {
      if (!isMasked(rank)) visit(rank);
    });
  }

  /// The heap's calls name a rank that is not mapped by this rank's own addresses.
  WEFT_DEVICE_INLINE char* heapOf(uint32_t rank) const { return isNear(rank) ? peerOf(rank).heap : space_.own; }
  WEFT_DEVICE_INLINE Watch watchOf(uint32_t rank) const { return step_.heap.core_->peers[rank].watch; }

  WEFT_DEVICE_INLINE Header* headerFrom(uint32_t rank, uint32_t kind, uint32_t half) const {
    const Peer peer = peerOf(rank);
    return kind == kDispatch ? space_.routing(peer.inboundHeap, half, peer.inbound)
                             : space_.returnHeader(space_.own, half, rank);
  }

  /// For a rank that has failed. Whether the call can go on without it.
  WEFT_DEVICE_INLINE bool mask(uint32_t rank) const {
    if (hasMasks()) storeRelaxed(space_.masks + rank, 1);
    return hasMasks();
  }

  /// Pairs with the acquire in `awaitHeaders`, and with that of a CPU in `loadCredit`.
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
      const uint64_t first = loadRelaxed(&headerFrom(rank, 1 - kind_, 0)->flag);
      const uint64_t last = loadRelaxed(&headerFrom(rank, 1 - kind_, space_.halves - 1)->flag);
      const bool isReady = ready();
      differs = !isReady && (first == flag_ || last == flag_);
      return isReady || differs;
    };
    const auto stall = [&] { return Stall{watchOf(rank), Awaited::Transfer, launch_.signature, 0}; };
    if (!waitUntil(isDecided, stall)) return mask(rank);
    return !differs || disagree(rank, ExpertField::Call, kind_, 1 - kind_);
  }

  WEFT_DEVICE_INLINE Shape ownShape() const {
    Shape shape = step_.shape;
    if (kind_ == kCombine) shape[ExpertField::Dispatch] = dispatch_;
    return shape;
  }

  WEFT_DEVICE_INLINE bool hasSameShape(Shape own, Shape given, uint32_t rank) const {
    // Weights that nobody wants may be sent or not.
    own[ExpertField::Weights] = step_.wantsWeights ? 1 : given[ExpertField::Weights];
    uint32_t differences = 0;
    WEFT_UNROLL
    for (uint32_t index = 0; index < kFields; ++index) differences |= own.fields[index] ^ given.fields[index];
    if (__builtin_expect(differences == 0, 1)) return true;

    uint32_t first = 0;
    uint32_t wanted = 0;
    uint32_t theirs = 0;
    WEFT_UNROLL
    for (uint32_t index = kFields; index-- > 0;) {
      if (own.fields[index] == given.fields[index]) continue;
      first = index;
      wanted = own.fields[index];
      theirs = given.fields[index];
    }
    return disagree(rank, static_cast<ExpertField>(first), wanted, theirs);
  }

  /// A mask must not hide that.
  WEFT_DEVICE_INLINE bool disagree(uint32_t rank, ExpertField field, uint32_t own, uint32_t theirs) const {
    const uint64_t expected = static_cast<uint64_t>(field) << 32U | own;
    const uint64_t seen = uint64_t{rank} << 32U | theirs;
    recordFault(watchOf(rank), FaultCause::DifferentShapes, Awaited::Nothing, expected, seen);
    return refuse(FaultCause::DifferentShapes, expected, seen);
  }

  const Step& step_;
  Launch launch_{};
  const Kind kind_;
  uint32_t dispatch_ = 0;     ///< The call number of the one that a combine answers.
  uint32_t number_;           ///< Among the calls of its kind. It wraps round.
  uint64_t firstCredit_ = 0;  ///< That of this lane's rank, as the kernel began.
  uint64_t credit_;           ///< That which this rank gives.
  uint64_t flag_;
  uint64_t rise_;  ///< Over the flag that this half had before. Only the first block can rely on it.
  bool leads_ = Threads::block() == 0;
};

}  // namespace weft::detail::experts
