#pragma once

// A combine. Each row goes back unsummed to the rank of its token, which alone adds, so the route cannot change a bit.
// Rows that lie in an inbox stay there, and the ranks of its island read them.

#include "experts/exchange.hpp"
#include "experts/rows.hpp"

namespace weft::detail::experts {

template <class Threads, bool kIsDirect>
class CombineCall : Exchange<Threads, kIsDirect> {
  using Base = Exchange<Threads, kIsDirect>;
  using Group = BlockGroup<Threads>;
  using Base::half;
  using Base::isMasked;
  using Base::isNear;
  using Base::peerOf;
  using Base::space_;

 public:
  WEFT_DEVICE_INLINE CombineCall(const CombineStep& step, const SharedMemory& shared)
      : Base(step, kCombine), step_(step), routing_(step.routing), list_(shared.list) {}

  WEFT_DEVICE_INLINE bool run(const Launch& launch) {
    if (!Base::begin(launch, step_.has(kWait))) return false;
    if (step_.has(kSend)) {
      if (step_.sendsRows() && !Threads::allInBlock(sendRows())) return false;
      if (!Base::setFlags(step_.sendsRows(), sizeof(Header))) return false;
    }
    if (!step_.has(kFinish)) return !step_.has(kWait) || !Base::leads() || Base::awaitHeaders();
    if (!sumTokens()) return false;
    if (step_.outWeights != nullptr) sumWeights();
    return step_.keptIndices == nullptr || checkKeptIndices();
  }

 private:
  // The sending half.

  WEFT_DEVICE_INLINE uint32_t weightsOfRow() const {
    if (step_.inWeights == nullptr) return 0;
    return step_.layout == ExpertLayout::ByExpert ? 1 : routing_.choices;
  }

  /// A handle that no dispatch has filled must not lead outside the buffers. Its peers then refuse the call.
  WEFT_DEVICE_INLINE bool isWanted(const Origin& origin) const {
    return origin.row < step_.capacity && static_cast<uint32_t>(origin.rank) < space_.ranks &&
           origin.choice < space_.tokens * space_.choices && !isMasked(origin.rank);
  }

  WEFT_DEVICE_INLINE void sendRow(char* to, uint32_t row, uint32_t begin, uint32_t end) const {
    const char* from = step_.isInPlace ? space_.row(space_.own, 0, 0, row) : step_.in + uint64_t{row} * step_.rowBytes;
    copyRow<Threads>([&](uint32_t) { return to; }, 1, from, begin, end, step_.isAligned);
    for (uint32_t at = Group::lane(); begin == 0 && at < weightsOfRow(); at += Threads::kLanes) {
      storeAligned(to + step_.tailOffset() + at * sizeof(float), step_.inWeights[uint64_t{row} * weightsOfRow() + at]);
    }
  }

  WEFT_DEVICE_INLINE bool sendRows() const {
    const Group grid = Group::grid();
    const uint32_t count = smaller(step_.handleHeader()->origins, step_.capacity);
    const bool isSound = !Base::spansIslands() || putRows(count);
    const uint32_t length = step_.isInPlace ? 1 : step_.rowBytes;  // Then only weights are left to send.
    grid.template forEachPiece<kPieceUnit<Threads>>(
        count, length, true, [&](uint32_t index, uint32_t begin, uint32_t end) {
          const Origin origin = step_.origins()[index];
          if (!isWanted(origin) || !isNear(origin.rank)) return;
          char* to = space_.returned(peerOf(origin.rank).heap, half(), space_.rank, origin.choice);
          sendRow(to, origin.row, begin, step_.isInPlace ? 0 : end);
        });
    return isSound;
  }

  /// Each warp has some rows of the stage, and waits for its puts only when it has used them all.
  WEFT_DEVICE_INLINE bool putRows(uint32_t count) const {
    const uint32_t warp = Group::grid().warp();
    const uint32_t warps = smaller(Group::grid().warps(), space_.stageRows);
    const uint32_t share = space_.stageRows / warps;
    uint32_t used = 0;
    bool isSound = true;
    WEFT_NO_UNROLL
    for (uint32_t index = warp; warp < warps && index < count; index += warps) {
      const Origin origin = step_.origins()[index];
      if (Threads::vote(!isWanted(origin) || isNear(origin.rank)) != 0) continue;  // A mask may be changing.
      if (used == share) {
        for (uint32_t rank = Group::lane(); rank < space_.ranks; rank += Threads::kLanes) {
          if (!isNear(rank) && !isMasked(rank)) isSound &= Base::awaitPuts(rank);
        }
        if (Threads::vote(!isSound) != 0) return false;
        Threads::joinWarp();
        used = 0;
      }
      char* stage = space_.stage(half(), warp * share + used++);
      sendRow(stage, origin.row, 0, step_.rowBytes);
      Threads::joinWarp();
      if (Group::lane() == 0) {
        isSound &= Base::put(space_.returned(space_.own, half(), space_.rank, origin.choice), stage,
                             step_.tailOffset() + weightsOfRow() * sizeof(float), origin.rank);
      }
    }
    return isSound;
  }

  // The receiving half.

  /// The rank that has answered that choice, or `kNone`.
  WEFT_DEVICE_INLINE uint32_t rankOf(uint32_t choice) const {
    const int64_t index = routing_.index(choice);
    return routing_.isExpert(index) && !isMasked(routing_.rankOf(index)) ? routing_.rankOf(index) : RoutingView::kNone;
  }
  WEFT_DEVICE_INLINE char* returned(uint32_t rank, uint32_t choice) const {
    return space_.returned(space_.own, half(), rank, choice);
  }

  /// The terms of a token's sum, in their order. Before the wait, answers in place are taken to be in the inboxes.
  WEFT_DEVICE_INLINE uint32_t listTerms(uint32_t token, bool hasWaited) const {
    constexpr uint32_t kBiases = 2;
    const bool isByExpert = step_.layout == ExpertLayout::ByExpert;
    char* row = nullptr;
    float factor = 1;
    const auto isTerm = [&](uint32_t index) {
      factor = 1;
      if (index < kBiases) {
        if (step_.biases[index] == nullptr) return false;
        row = const_cast<char*>(step_.biases[index]) + uint64_t{token} * step_.rowBytes;
        return true;
      }
      const uint32_t choice =
          isByExpert ? token * routing_.choices + index - kBiases : routing_.firstOn(index - kBiases, token);
      const uint32_t rank = isByExpert ? rankOf(choice) : index - kBiases;
      if (isByExpert ? rank == RoutingView::kNone : choice == RoutingView::kNone || isMasked(rank)) return false;
      if (step_.keptIndices != nullptr && indexAt(step_.keptIndices, step_.keptIndexType, choice) < 0) return false;
      if (step_.factors != nullptr) factor = step_.factors[choice];
      const bool isRead = step_.layout == ExpertLayout::InPlace && isNear(rank) &&
                          (!hasWaited || Base::headerFrom(rank)->isInPlace != 0);
      row = isRead ? space_.row(peerOf(rank).heap, 0, space_.rank, token) : returned(rank, choice);
      return true;
    };
    return Group::select(kBiases + (isByExpert ? routing_.choices : space_.ranks), isTerm,
                         [&](uint32_t, uint32_t position) {
                           list_.rows[position] = row;
                           list_.words[position] = bitCast<uint32_t>(factor);
                         });
  }

  WEFT_DEVICE_INLINE bool hasAnswersOutsideInboxes() const {
    const auto isOutside = [&](uint32_t rank) { return Base::headerFrom(rank)->isInPlace == 0; };
    return step_.layout == ExpertLayout::InPlace &&
           Group::select(space_.ranks, isOutside, [](uint32_t, uint32_t) {}) > 0;
  }

  /// With the wait, if that is this kernel's. A warp lists its first terms before it, unless masks could change them.
  WEFT_DEVICE_INLINE bool sumTokens() const {
    if (!kIsDirect && step_.has(kWait) && !Base::awaitHeaders()) return false;
    bool hasWaited = !kIsDirect || !step_.has(kWait);
    const Pieces pieces = Pieces::of<kPieceUnit<Threads>>(routing_.tokens, step_.rowBytes, Group::grid().warps());
    WEFT_NO_UNROLL
    for (uint32_t index = Group::grid().warp(); index < pieces.count || !hasWaited;) {
      const Pieces::Piece piece = pieces[index];
      const uint32_t terms = piece.isEmpty() ? 0 : listTerms(piece.row, hasWaited);
      if (!hasWaited) {
        if (!Base::awaitHeaders()) return false;
        hasWaited = true;
        if (hasAnswersOutsideInboxes()) continue;
      }
      withFloatFormat(step_.type, [&](auto format) {
        if (piece.isEmpty()) return;
        sumRows<Threads, decltype(format)>(step_.out + uint64_t{piece.row} * step_.rowBytes, list_, terms, piece.begin,
                                           piece.end, step_.isAligned);
      });
      index += Group::grid().warps();
    }
    return true;
  }

  WEFT_DEVICE_INLINE void sumWeights() const {
    Group::grid().forEach(routing_.tokens * routing_.choices, [&](uint32_t choice) {
      const uint32_t token = routing_.tokenOf(choice);
      const auto weightFrom = [&](uint32_t rank) {
        const bool isByExpert = step_.layout == ExpertLayout::ByExpert;
        const char* tail = returned(rank, isByExpert ? choice : routing_.firstOn(rank, token)) + step_.tailOffset();
        return loadAligned<float>(tail + (isByExpert ? 0 : choice % routing_.choices) * sizeof(float));
      };
      float sum = 0;
      if (step_.layout == ExpertLayout::ByExpert || step_.keepsAllWeights) {
        if (rankOf(choice) != RoutingView::kNone) sum = weightFrom(rankOf(choice));
      } else {
        for (uint32_t rank = nextRank(token, 0); rank != RoutingView::kNone; rank = nextRank(token, rank + 1)) {
          sum += weightFrom(rank);
        }
      }
      step_.outWeights[choice] = Float32::widen(Float32::narrow(sum));
    });
  }

  /// Other indices would pair the factors with other rows than the caller means. The handle lacks masked experts.
  WEFT_DEVICE_INLINE bool checkKeptIndices() const {
    bool isSound = true;
    Group::grid().forEach(routing_.tokens * routing_.choices, [&](uint32_t choice) {
      const int64_t kept = indexAt(step_.keptIndices, step_.keptIndexType, choice);
      const bool mayBeMasked = Base::hasMasks() && routing_.index(choice) == -1 && routing_.isExpert(kept);
      if (kept == -1 || kept == routing_.index(choice) || mayBeMasked) return;
      isSound = Base::refuse(FaultCause::NotDispatched, kept, routing_.tokenOf(choice));
    });
    return isSound;
  }

  /// The lowest from `least` on that has answered the token, or `kNone`.
  WEFT_DEVICE_INLINE uint32_t nextRank(uint32_t token, uint32_t least) const {
    uint32_t next = RoutingView::kNone;
    for (uint32_t k = 0; k < routing_.choices; ++k) {
      const uint32_t rank = rankOf(token * routing_.choices + k);
      if (rank >= least) next = smaller(next, rank);
    }
    return next;
  }

  const CombineStep& step_;
  const RoutingView& routing_;
  RowList& list_;
};

}  // namespace weft::detail::experts
