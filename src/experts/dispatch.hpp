#pragma once

// A dispatch. The sender writes each token to its own row of the inboxes that want it, and beside that counts the rows
// that come before it. The receiver then only has to add up the senders' counts to know where each row goes.

#include "experts/arithmetic.hpp"
#include "experts/exchange.hpp"

namespace weft::detail::experts {

template <class Threads>
class DispatchCall : Exchange<Threads> {
  using Base = Exchange<Threads>;
  using Group = BlockGroup<Threads>;
  using Base::half;
  using Base::isMasked;
  using Base::isNear;
  using Base::space_;

 public:
  WEFT_DEVICE_INLINE DispatchCall(const DispatchStep& step, const Launch& launch, RowList& list)
      : Base(step, launch, kDispatch), step_(step), routing_(step.routing), list_(list) {}

  WEFT_DEVICE_INLINE bool run() const {
    if (step_.has(kOpen) && !Base::open()) return false;
    if (step_.has(kSend)) {
      const bool hasSentRows = sendRows();
      if (step_.layout != ExpertLayout::InPlace) sendPositions();
      if (!Threads::allInBlock(sendChoices() && hasSentRows)) return false;
      if (!Base::isLastBlock()) return true;
      const uint64_t bytes = sizeof(Header) + (space_.experts + space_.ranks) * sizeof(uint32_t) +
                             uint64_t{routing_.tokens} * routing_.choices * sizeof(Choice);
      if (!Base::sendHeaders(bytes, false)) return false;
    }
    if (step_.has(kWait)) {
      if (!Base::awaitHeaders(true)) return false;
      count();
      if (step_.onlyCounts) return true;
      if (!placeRows()) return false;
      Base::close();
    }
    if (step_.has(kFinish)) {
      const Group group = step_.has(kWait) ? Group::block() : Group::grid();
      if (step_.layout != ExpertLayout::InPlace || space_.spansIslands()) receiveRows(group);
      describeRows(group);
      fillHandle(group);
      if (step_.zeroesGaps) zeroGaps(group);
    }
    return true;
  }

 private:
  // The sending half.

  /// Where the routing for that rank is written: in its inbox, or staged. Null if it is masked.
  WEFT_DEVICE_INLINE Header* routingFor(uint32_t rank) const {
    if (!isNear(rank)) return space_.routing(space_.own, half(), space_.stagingInbox());
    return isMasked(rank) ? nullptr : space_.routing(space_.peers[rank].heap, half(), space_.peers[rank].outbound);
  }

  template <class Holds>
  WEFT_DEVICE_INLINE bool goesTo(uint32_t token, Holds holds) const {
    bool goes = false;
    for (uint32_t choice = token * routing_.choices; choice < (token + 1) * routing_.choices; ++choice) {
      const int64_t index = routing_.index(choice);
      goes |= routing_.isExpert(index) && holds(space_.peers[routing_.rankOf(index)]);
    }
    return goes;
  }

  /// The inboxes of this island that want the token, and the staging inbox if another does.
  WEFT_DEVICE_INLINE uint32_t listInboxes(uint32_t token) const {
    char* row = nullptr;
    const auto wants = [&](uint32_t member) {
      if (member == space_.islandSize) {
        row = space_.row(space_.own, half(), space_.stagingInbox(), token);
        return goesTo(token, [](const Peer& peer) { return peer.heap == nullptr; });
      }
      const uint32_t rank = space_.island[member];
      row = space_.row(space_.peers[rank].heap, half(), space_.peers[rank].outbound, token);
      return routing_.firstOn(rank, token) != RoutingView::kNone && !isMasked(rank);
    };
    return Group::select(space_.islandSize + (space_.spansIslands() ? 1 : 0), wants,
                         [&](uint32_t, uint32_t position) { list_.rows[position] = row; });
  }

  WEFT_DEVICE_INLINE bool sendRows() const {
    const bool quantizes = step_.quantization != Quantization::None;
    const uint32_t length = quantizes ? step_.hidden : step_.rowBytes;
    const uint32_t unit = quantizes ? larger(kScaleGroup, kVector * Threads::kLanes) : Group::kCopyUnit;
    bool isSound = true;
    // One put takes a whole row.
    Group::grid().forEachPiece(
        routing_.tokens, length, space_.spansIslands() ? length : unit,
        [&](uint32_t token, uint32_t begin, uint32_t end) {
          const uint32_t count = listInboxes(token);
          if (quantizes) {
            withFloatFormat(step_.type, [&](auto format) {
              using Format = decltype(format);
              const char* from = step_.in + uint64_t{token} * length * sizeof(typename Format::Stored);
              quantizeRow<Threads, Format>(list_, count, from, begin, end, length, step_.quantization);
            });
          } else {
            copyRow(token, count, begin, end);
          }
          if (space_.spansIslands()) isSound &= putRow(token);
        });
    return isSound;
  }

  WEFT_DEVICE_INLINE void copyRow(uint32_t token, uint32_t count, uint32_t begin, uint32_t end) const {
    const uint32_t scaleBytes = step_.scaleWords * sizeof(uint32_t);
    WEFT_NO_UNROLL
    for (uint32_t row = 0; row < count; ++row) {
      Group::copy(list_.rows[row] + begin, step_.in + uint64_t{token} * step_.rowBytes + begin, end - begin);
      if (begin > 0 || scaleBytes == 0) continue;
      Group::copy(list_.rows[row] + step_.tailOffset(), step_.inScales + uint64_t{token} * scaleBytes, scaleBytes);
    }
  }

  WEFT_DEVICE_INLINE bool putRow(uint32_t token) const {
    Threads::joinWarp();
    bool isSound = true;
    for (uint32_t rank = Group::lane(); rank < space_.ranks; rank += Threads::kLanes) {
      const auto isServed = [&](const Peer& peer) { return peer.gateway == static_cast<int>(rank); };
      if (isNear(rank) || !isServed(space_.peers[rank]) || isMasked(rank) || !goesTo(token, isServed)) continue;
      isSound &= Base::put(space_.row(space_.own, half(), space_.peers[rank].outbound, token),
                           space_.row(space_.own, half(), space_.stagingInbox(), token),
                           step_.tailOffset() + step_.scaleWords * sizeof(uint32_t), rank);
    }
    return isSound;
  }

  WEFT_DEVICE_INLINE void sendPositions() const {
    Group::grid().forEachByWarp(routing_.experts + space_.ranks, [&](uint32_t bin) {
      const bool isExpert = bin < routing_.experts;
      const uint32_t rank = isExpert ? routing_.rankOf(bin) : bin - routing_.experts;
      Header* routing = routingFor(rank);
      const bool isInLayout = routing != nullptr && isExpert == (step_.layout == ExpertLayout::ByExpert);
      const auto take = [&](uint32_t choice, uint32_t position) {
        if (isInLayout) space_.choicesOf(routing)[choice].position = position;
      };
      const uint32_t count =
          isExpert ? routing_.countForExpert<Threads>(bin, take) : routing_.countForRank<Threads>(rank, take);
      if (Group::lane() == 0 && routing != nullptr) Space::countsOf(routing)[bin] = count;
    });
  }

  WEFT_DEVICE_INLINE bool sendChoices() const {
    bool isSound = true;
    Group::grid().forEach(routing_.tokens * routing_.choices, [&](uint32_t choice) {
      const int64_t index = routing_.index(choice);
      const float weight = step_.inWeights != nullptr ? step_.inWeights[choice] : 0;
      if (index != -1 && !routing_.isExpert(index)) {
        isSound = Base::refuse(FaultCause::NoSuchExpert, index,
                               uint64_t{choice / routing_.choices} << 32U | routing_.experts);
      }
      const auto write = [&](Header* routing) {
        if (routing == nullptr) return;
        space_.choicesOf(routing)[choice].expert = static_cast<int32_t>(index);
        space_.choicesOf(routing)[choice].weight = weight;
      };
      for (uint32_t member = 0; member < space_.islandSize; ++member) write(routingFor(space_.island[member]));
      if (space_.spansIslands()) write(space_.routing(space_.own, half(), space_.stagingInbox()));
    });
    return isSound;
  }

  // The receiving half: first one block's plan.

  WEFT_DEVICE_INLINE uint32_t firstExpert() const { return space_.rank * routing_.expertsPerRank; }
  WEFT_DEVICE_INLINE uint32_t& offsetOf(uint32_t expert, uint32_t sender) const {
    return space_.plan.offsets[expert * (space_.ranks + 1) + sender];
  }
  WEFT_DEVICE_INLINE uint32_t rowsOf(uint32_t expert) const { return offsetOf(expert, space_.ranks); }

  WEFT_DEVICE_INLINE void count() const {
    const Group block = Group::block();
    block.forEach(space_.ranks, [&](uint32_t rank) {
      space_.plan.tokens[rank] = isMasked(rank) ? 0 : Base::headerFrom(rank)->tokens;
    });
    Threads::allInBlock(true);
    if (step_.layout == ExpertLayout::InPlace) return;

    const auto countIn = [&](uint32_t bin, uint32_t rank) {
      return space_.plan.tokens[rank] > 0 ? Space::countsOf(Base::headerFrom(rank))[bin] : 0;
    };
    block.forEach((routing_.expertsPerRank + 1) * (space_.ranks + 1), [&](uint32_t at) {
      const uint32_t expert = at / (space_.ranks + 1);
      const uint32_t sender = at % (space_.ranks + 1);
      const bool isOfRank = expert == routing_.expertsPerRank;
      const uint32_t bin = isOfRank ? routing_.experts + space_.rank : firstExpert() + expert;
      const auto countOf = [&](uint32_t rank) { return isOfRank || bin < routing_.experts ? countIn(bin, rank) : 0; };
      const auto before = static_cast<uint32_t>(sumOf(sender, countOf));
      const uint32_t own = sender < space_.ranks ? countOf(sender) : before;
      offsetOf(expert, sender) = before;
      int32_t* counts = isOfRank ? step_.counts.perRank : step_.counts.perExpert;
      if (counts != nullptr && isOfRank == (sender < space_.ranks))
        counts[isOfRank ? sender : expert] = static_cast<int32_t>(own);
      if (step_.ranges == nullptr || isOfRank || sender == space_.ranks) return;
      int32_t* range = step_.ranges + 2 * (uint64_t{expert} * space_.ranks + sender);
      range[0] = static_cast<int32_t>(own);
      range[1] = static_cast<int32_t>(before);
    });
    Threads::allInBlock(true);
  }

  /// False unless they fit.
  WEFT_DEVICE_INLINE bool placeRows() const {
    if (step_.layout == ExpertLayout::InPlace) return true;
    bool fits = true;
    const auto require = [&](uint64_t rows, uint64_t room) {
      fits = fits && (rows <= room || Base::refuse(FaultCause::TooManyRows, room, rows));
    };
    const uint32_t experts = routing_.expertsPerRank;
    if (step_.layout == ExpertLayout::ByToken) require(rowsOf(experts), step_.capacity);
    Group::block().forEach(step_.layout == ExpertLayout::ByExpert ? experts + 1 : 0, [&](uint32_t expert) {
      const uint64_t packed = sumOf(expert, [&](uint32_t each) { return roundUp(rowsOf(each), step_.alignment); });
      space_.plan.firstOrigins[expert] =
          static_cast<uint32_t>(sumOf(expert, [&](uint32_t each) { return rowsOf(each); }));
      space_.plan.firstRows[expert] =
          step_.rowsPerExpert != 0 ? expert * step_.rowsPerExpert : static_cast<uint32_t>(packed);
      if (expert == experts) return require(packed, step_.capacity);
      if (step_.rowsPerExpert != 0) require(rowsOf(expert), step_.rowsPerExpert);
    });
    return Threads::allInBlock(fits);
  }

  // Then the copies, by any blocks. They go through each sender's tokens, up to the most that any has.

  WEFT_DEVICE_INLINE uint32_t mostTokens() const {
    uint32_t most = 0;
    for (uint32_t rank = 0; rank < space_.ranks; ++rank) most = larger(most, space_.plan.tokens[rank]);
    return most;
  }
  WEFT_DEVICE_INLINE const Choice* choicesOf(uint32_t sender, uint32_t token) const {
    return space_.choicesOf(Base::headerFrom(sender)) + token * routing_.choices;
  }
  WEFT_DEVICE_INLINE bool isHere(const Choice& choice) const { return routing_.isOn(space_.rank, choice.expert); }
  /// Unless the layout is by expert, only for the token's first choice here.
  WEFT_DEVICE_INLINE uint32_t rowOf(uint32_t sender, uint32_t token, const Choice& choice) const {
    if (step_.layout == ExpertLayout::InPlace) return sender * space_.tokens + token;
    if (step_.layout == ExpertLayout::ByToken) return offsetOf(routing_.expertsPerRank, sender) + choice.position;
    const uint32_t expert = choice.expert - firstExpert();
    return space_.plan.firstRows[expert] + offsetOf(expert, sender) + choice.position;
  }
  WEFT_DEVICE_INLINE uint32_t& scaleOf(uint32_t row, uint32_t word) const {
    const uint64_t run = step_.scaleRun;
    return step_.outScales[(uint64_t{row / step_.scaleRun} * step_.scaleWords + word) * run + row % step_.scaleRun];
  }

  WEFT_DEVICE_INLINE void receiveRows(Group group) const {
    const bool isInPlace = step_.layout == ExpertLayout::InPlace;
    const uint32_t length = isInPlace ? step_.tailOffset() + step_.scaleWords * sizeof(uint32_t) : step_.rowBytes;
    const uint32_t most = mostTokens();
    group.forEachPiece(space_.ranks * most, length, Group::kCopyUnit, [&](uint32_t item, uint32_t begin, uint32_t end) {
      const uint32_t sender = item / most;
      const uint32_t token = item % most;
      if (token >= space_.plan.tokens[sender] || (isInPlace && isNear(sender))) return;
      const Choice* choices = choicesOf(sender, token);
      const bool hasOneRow = step_.layout != ExpertLayout::ByExpert;
      const auto take = [&](uint32_t k, uint32_t position) {
        if (position == 0 || !hasOneRow) list_.words[position] = rowOf(sender, token, choices[k]);
      };
      const uint32_t count = Group::select(routing_.choices, [&](uint32_t k) { return isHere(choices[k]); }, take);
      const char* from = space_.row(space_.peers[sender].inboundHeap, half(), space_.peers[sender].inbound, token);
      WEFT_NO_UNROLL
      for (uint32_t index = 0; index < (hasOneRow ? smaller(count, 1U) : count); ++index) {
        const uint32_t row = list_.words[index];
        char* to = isInPlace ? space_.row(space_.own, 0, sender, token) : step_.out + uint64_t{row} * length;
        Group::copy(to + begin, from + begin, end - begin);
        if (begin > 0 || step_.outScales == nullptr) continue;
        for (uint32_t word = Group::lane(); word < step_.scaleWords; word += Threads::kLanes) {
          scaleOf(row, word) = loadAligned<uint32_t>(from + step_.tailOffset() + word * sizeof(uint32_t));
        }
      }
    });
  }

  /// Writes all that goes with the rows, a token to a thread.
  WEFT_DEVICE_INLINE void describeRows(Group group) const {
    const bool isInPlace = step_.layout == ExpertLayout::InPlace;
    const uint32_t most = isInPlace ? space_.tokens : mostTokens();
    group.forEach(space_.ranks * most, [&](uint32_t item) {
      const uint32_t sender = item / most;
      const uint32_t token = item % most;
      const Choice* choices = choicesOf(sender, token);
      const uint32_t count = token < space_.plan.tokens[sender] ? routing_.choices : 0;
      for (uint32_t k = 0; k < count; ++k) {
        if (!isHere(choices[k])) continue;
        const Origin origin{rowOf(sender, token, choices[k]), static_cast<int32_t>(sender), token * count + k};
        if (step_.outTokens != nullptr) step_.outTokens[origin.row] = static_cast<int32_t>(token);
        if (step_.layout != ExpertLayout::ByExpert) return describeToken(origin, choices);
        const uint32_t expert = choices[k].expert - firstExpert();
        step_.origins()[space_.plan.firstOrigins[expert] + origin.row - space_.plan.firstRows[expert]] = origin;
        if (step_.outWeights != nullptr) step_.outWeights[origin.row] = choices[k].weight;
      }
      if (isInPlace) describeToken({item, -1, 0}, nullptr);
    });
    if (step_.layout != ExpertLayout::ByToken) return;
    const uint32_t used = rowsOf(routing_.expertsPerRank);
    group.forEach(step_.capacity - used, [&](uint32_t spare) { describeToken({used + spare, -1, 0}, nullptr); });
  }

  /// `choices` is null for a row that is not in use.
  WEFT_DEVICE_INLINE void describeToken(Origin origin, const Choice* choices) const {
    step_.origins()[origin.row] = origin;
    for (uint32_t k = 0; k < routing_.choices; ++k) {
      const uint64_t at = uint64_t{origin.row} * routing_.choices + k;
      const bool isLocal = choices != nullptr && isHere(choices[k]);
      const int32_t index = isLocal ? choices[k].expert - static_cast<int32_t>(firstExpert()) : -1;
      const bool hasWeight = isLocal || (choices != nullptr && step_.keepsAllWeights);
      if (step_.outWeights != nullptr) step_.outWeights[at] = hasWeight ? choices[k].weight : 0;
      if (step_.outIndices == nullptr) continue;
      if (routing_.indexType == DataType::Int64) {
        static_cast<int64_t*>(step_.outIndices)[at] = index;
      } else {
        static_cast<int32_t*>(step_.outIndices)[at] = index;
      }
    }
  }

  /// The caller's indices may be gone by now, but this rank has sent them to itself too.
  WEFT_DEVICE_INLINE void fillHandle(Group group) const {
    const Choice* own = choicesOf(space_.rank, 0);
    group.forEach(routing_.tokens * routing_.choices, [&](uint32_t choice) {
      const int32_t expert = own[choice].expert;
      step_.handleIndices()[choice] = expert < 0 || isMasked(routing_.rankOf(expert)) ? -1 : expert;
    });
    if (!group.isFirst()) return;
    const uint32_t experts = routing_.expertsPerRank;
    const uint32_t origins = step_.layout == ExpertLayout::ByExpert  ? space_.plan.firstOrigins[experts]
                             : step_.layout == ExpertLayout::ByToken ? rowsOf(experts)
                                                                     : step_.capacity;
    *step_.handleHeader() = {static_cast<uint32_t>(Base::flag()), origins};
  }

  WEFT_DEVICE_INLINE void zeroGaps(Group group) const {
    group.forEachByWarp(routing_.expertsPerRank * step_.alignment, [&](uint32_t item) {
      const uint32_t expert = item / step_.alignment;
      const uint32_t row = space_.plan.firstRows[expert] + rowsOf(expert) + item % step_.alignment;
      if (row >= space_.plan.firstRows[expert + 1]) return;
      for (uint32_t at = Group::lane() * sizeof(uint64_t); at < step_.rowBytes;
           at += Threads::kLanes * sizeof(uint64_t)) {
        storeBytes(step_.out + uint64_t{row} * step_.rowBytes + at, step_.rowBytes - at, uint64_t{0});
      }
      for (uint32_t word = Group::lane(); word < step_.scaleWords; word += Threads::kLanes) scaleOf(row, word) = 0;
      if (step_.outWeights != nullptr && Group::lane() == 0) step_.outWeights[row] = 0;
    });
  }

  const DispatchStep& step_;
  const RoutingView& routing_;
  RowList& list_;
};

}  // namespace weft::detail::experts
