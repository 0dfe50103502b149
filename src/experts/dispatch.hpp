#pragma once

// A dispatch. The sender writes each token to its own row of the inboxes that want it, and beside that counts the rows
// that come before it. The receiver then only has to add up the senders' counts to know where each row goes.

#include "experts/exchange.hpp"
#include "experts/rows.hpp"

namespace weft::detail::experts {

template <class Threads, bool kIsDirect>
class DispatchCall : Exchange<Threads, kIsDirect> {
  using Base = Exchange<Threads, kIsDirect>;
  using Group = BlockGroup<Threads>;
  using Base::half;
  using Base::isMasked;
  using Base::isNear;
  using Base::peerOf;
  using Base::space_;
  using Base::spansIslands;

 public:
  WEFT_DEVICE_INLINE DispatchCall(const DispatchStep& step, const SharedMemory& shared)
      : Base(step, kDispatch), step_(step), routing_(step.routing), list_(shared.list), table_(shared.words) {}

  WEFT_DEVICE_INLINE bool run(const Launch& launch) {
    if (!Base::begin(launch, step_.has(kWait) && !step_.onlyCounts)) return false;
    if (step_.has(kSend)) {
      const bool hasSentRows = sendRows();
      const bool hasSentChoices = sendChoices();
      if (step_.layout != ExpertLayout::InPlace) sendPositions();
      if (!Threads::allInBlock(hasSentRows && hasSentChoices)) return false;
      const uint64_t bytes = sizeof(Header) + (space_.experts + space_.ranks) * sizeof(uint32_t) +
                             uint64_t{routing_.tokens} * routing_.choices * sizeof(Choice);
      if (!Base::setFlags(true, bytes)) return false;
    }
    if (step_.has(kWait) && (Base::leads() || step_.has(kFinish))) {
      if (!Base::awaitHeaders()) return false;
      if (step_.layout != ExpertLayout::InPlace) {
        count();
        if (!step_.onlyCounts && !placeRows()) return false;
      }
    }
    if (step_.has(kFinish)) {
      if (step_.layout != ExpertLayout::InPlace || spansIslands()) receiveRows();
      describeRows();
      if (step_.zeroesGaps) zeroGaps();
    }
    return true;
  }

 private:
  // The sending half.

  /// Where the routing for that rank is written: in its inbox, or staged. Null if it is masked.
  WEFT_DEVICE_INLINE Header* routingFor(uint32_t rank) const {
    if (!isNear(rank)) return space_.routing(space_.own, half(), space_.stagingInbox());
    return isMasked(rank) ? nullptr : space_.routing(peerOf(rank).heap, half(), peerOf(rank).outbound);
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
      if (spansIslands() && member == space_.islandSize) {
        row = space_.row(space_.own, half(), space_.stagingInbox(), token);
        return goesTo(token, [](const Peer& peer) { return peer.heap == nullptr; });
      }
      const uint32_t rank = Base::rankInIsland(member);
      row = space_.row(peerOf(rank).heap, half(), peerOf(rank).outbound, token);
      return routing_.firstOn(rank, token) != RoutingView::kNone && !isMasked(rank);
    };
    return Group::select(space_.islandSize + (spansIslands() ? 1 : 0), wants,
                         [&](uint32_t, uint32_t position) { list_.rows[position] = row; });
  }

  WEFT_DEVICE_INLINE bool sendRows() const {
    constexpr uint32_t kUnit = larger(kScaleGroup, kPieceUnit<Threads>);
    bool isSound = true;
    // One put takes a whole row. The bytes of a quantized row are its elements.
    Group::grid().template forEachPiece<kUnit>(
        routing_.tokens, step_.rowBytes, !spansIslands(), [&](uint32_t token, uint32_t begin, uint32_t end) {
          const uint32_t count = listInboxes(token);
          if (step_.quantization == Quantization::None) {
            sendRow(token, count, begin, end);
          } else {
            withFloatFormat(step_.type, [&](auto format) {
              using Format = decltype(format);
              const char* from = step_.in + uint64_t{token} * step_.hidden * sizeof(typename Format::Stored);
              quantizeRow<Threads, Format>(list_, count, from, begin, end, step_.hidden, step_.quantization);
            });
          }
          if (spansIslands()) isSound &= putRow(token);
        });
    return isSound;
  }

  WEFT_DEVICE_INLINE void sendRow(uint32_t token, uint32_t count, uint32_t begin, uint32_t end) const {
    copyRow<Threads>([&](uint32_t row) { return list_.rows[row]; }, count, step_.in + uint64_t{token} * step_.rowBytes,
                     begin, end, step_.isAligned);
    WEFT_NO_UNROLL
    for (uint32_t word = Group::lane(); begin == 0 && word < step_.scaleWords; word += Threads::kLanes) {
      const auto scale = loadAligned<uint32_t>(step_.inScales + (uint64_t{token} * step_.scaleWords + word) * 4);
      WEFT_NO_UNROLL
      for (uint32_t row = 0; row < count; ++row) storeAligned(list_.rows[row] + step_.tailOffset() + word * 4, scale);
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
    const auto routingOf = [&](uint32_t bin) {
      return routingFor(bin < routing_.experts ? routing_.rankOf(bin) : bin - routing_.experts);
    };
    const auto total = [&](uint32_t bin, uint32_t count) {
      if (Header* routing = routingOf(bin); kIsDirect || routing != nullptr) Space::countsOf(routing)[bin] = count;
    };
    const auto take = [&](uint32_t bin, uint32_t choice, uint32_t position) {
      if (Header* routing = routingOf(bin); kIsDirect || routing != nullptr)
        space_.choicesOf(routing)[choice].position = position;
    };
    RowCounter<Threads>(routing_, space_.ranks, table_)
        .run(step_.layout == ExpertLayout::ByExpert ? Numbered::Experts : Numbered::Ranks, total, take);
  }

  /// A thread writes one choice to one inbox.
  WEFT_DEVICE_INLINE bool sendChoices() const {
    const uint32_t choices = routing_.tokens * routing_.choices;
    bool isSound = true;
    Group::grid().forEach(choices * (space_.islandSize + (spansIslands() ? 1 : 0)), [&](uint32_t item) {
      const uint32_t member = item / choices;
      const uint32_t choice = item % choices;
      const int64_t index = routing_.index(choice);
      const float weight = step_.inWeights != nullptr ? step_.inWeights[choice] : 0;
      Header* routing = spansIslands() && member == space_.islandSize
                            ? space_.routing(space_.own, half(), space_.stagingInbox())
                            : routingFor(Base::rankInIsland(member));
      if (index != -1 && !routing_.isExpert(index)) {
        isSound =
            Base::refuse(FaultCause::NoSuchExpert, index, uint64_t{routing_.tokenOf(choice)} << 32U | routing_.experts);
      }
      if (routing == nullptr) return;
      space_.choicesOf(routing)[choice].expert = static_cast<int32_t>(index);
      space_.choicesOf(routing)[choice].weight = weight;
    });
    return isSound;
  }

  // The receiving half: first the plan, by each block that has waited.

  WEFT_DEVICE_INLINE Plan plan() const {
    const bool isOfBlock = step_.has(kWait) && step_.has(kFinish) && step_.hasSmallPlan();
    return Plan::in(isOfBlock ? table_ : space_.plan, space_.ranks, routing_.expertsPerRank);
  }
  WEFT_DEVICE_INLINE uint32_t firstExpert() const { return space_.rank * routing_.expertsPerRank; }
  WEFT_DEVICE_INLINE uint32_t& offsetOf(uint32_t expert, uint32_t sender) const {
    return plan().offsets[expert * (space_.ranks + 1) + sender];
  }
  WEFT_DEVICE_INLINE uint32_t rowsOf(uint32_t expert) const { return offsetOf(expert, space_.ranks); }

  WEFT_DEVICE_INLINE uint32_t countFrom(uint32_t sender, uint32_t bin) const {
    return isMasked(sender) ? 0 : Space::countsOf(Base::headerFrom(sender))[bin];
  }
  /// The last rank may have fewer experts.
  WEFT_DEVICE_INLINE uint32_t countForExpert(uint32_t sender, uint32_t expert) const {
    return firstExpert() + expert < routing_.experts ? countFrom(sender, firstExpert() + expert) : 0;
  }

  /// The block that leads also gives the caller the counts.
  WEFT_DEVICE_INLINE void count() const {
    if (Group::block().warp() == 0) countRanks();
    if (step_.layout == ExpertLayout::ByExpert) return countExperts();
    Threads::allInBlock(true);
    Group::block().forEach(Base::leads() && step_.counts.perExpert != nullptr ? routing_.expertsPerRank : 0,
                           [&](uint32_t expert) {
                             uint32_t sum = 0;
                             for (uint32_t sender = 0; sender < space_.ranks; ++sender)
                               sum += countForExpert(sender, expert);
                             step_.counts.perExpert[expert] = static_cast<int32_t>(sum);
                           });
  }

  /// For a warp.
  WEFT_DEVICE_INLINE void countRanks() const {
    uint32_t sum = 0;
    WEFT_NO_UNROLL
    for (uint32_t first = 0; first <= space_.ranks; first += Threads::kLanes) {
      const uint32_t sender = first + Group::lane();
      const bool exists = sender < space_.ranks;
      const uint32_t rows = exists ? countFrom(sender, routing_.experts + space_.rank) : 0;
      if (exists) plan().tokens[sender] = isMasked(sender) ? 0 : Base::headerFrom(sender)->tokens;
      sum = Threads::fromLane(sum, Threads::kLanes - 1) + Group::scan(rows);
      if (sender <= space_.ranks) offsetOf(routing_.expertsPerRank, sender) = sum - rows;
      if (exists && Base::leads() && step_.counts.perRank != nullptr)
        step_.counts.perRank[sender] = static_cast<int32_t>(rows);
    }
  }

  WEFT_DEVICE_INLINE void countExperts() const {
    Group::block().forEach(routing_.expertsPerRank * space_.ranks, [&](uint32_t at) {
      offsetOf(at / space_.ranks, at % space_.ranks) = countForExpert(at % space_.ranks, at / space_.ranks);
    });
    Threads::allInBlock(true);

    Group::block().forEach(routing_.expertsPerRank, [&](uint32_t expert) {
      uint32_t* offsets = &offsetOf(expert, 0);
      uint32_t before = 0;
      WEFT_NO_UNROLL
      for (uint32_t sender = 0; sender < space_.ranks; ++sender) {
        const uint32_t own = offsets[sender];
        offsets[sender] = before;
        if (Base::leads() && step_.ranges != nullptr) {
          int32_t* range = step_.ranges + 2 * (uint64_t{expert} * space_.ranks + sender);
          range[0] = static_cast<int32_t>(own);
          range[1] = static_cast<int32_t>(before);
        }
        before += own;
      }
      offsets[space_.ranks] = before;
      if (Base::leads() && step_.counts.perExpert != nullptr)
        step_.counts.perExpert[expert] = static_cast<int32_t>(before);
    });
    Threads::allInBlock(true);
  }

  /// False unless they fit.
  WEFT_DEVICE_INLINE bool placeRows() const {
    const auto fits = [&](uint32_t rows, uint32_t room) {
      return rows <= room || Base::refuse(FaultCause::TooManyRows, room, rows);
    };
    const uint32_t experts = routing_.expertsPerRank;
    if (step_.layout == ExpertLayout::ByToken) return fits(rowsOf(experts), step_.capacity);

    bool isSound = true;
    uint32_t origins = 0;
    uint32_t packed = 0;
    WEFT_NO_UNROLL
    for (uint32_t first = 0; Group::block().warp() == 0 && first <= experts; first += Threads::kLanes) {
      const uint32_t expert = first + Group::lane();
      const uint32_t rows = expert < experts ? rowsOf(expert) : 0;
      const uint32_t aligned = roundUp(rows, step_.alignment);
      origins = Threads::fromLane(origins, Threads::kLanes - 1) + Group::scan(rows);
      packed = Threads::fromLane(packed, Threads::kLanes - 1) + Group::scan(aligned);
      if (expert > experts) continue;
      plan().firstOrigins[expert] = origins - rows;
      plan().firstRows[expert] = step_.rowsPerExpert != 0 ? expert * step_.rowsPerExpert : packed - aligned;
      if (expert == experts) isSound = isSound && fits(packed, step_.capacity);
      if (step_.rowsPerExpert != 0) isSound = isSound && fits(rows, step_.rowsPerExpert);
    }
    return Threads::allInBlock(isSound);
  }

  // Then the copies, by the grid. They go through each sender's tokens, up to the most that any has.

  WEFT_DEVICE_INLINE uint32_t tokensOf(uint32_t sender) const {
    return step_.layout == ExpertLayout::InPlace ? Base::headerFrom(sender)->tokens : plan().tokens[sender];
  }
  WEFT_DEVICE_INLINE uint32_t mostTokens() const {
    if (step_.layout == ExpertLayout::InPlace) return space_.tokens;
    uint32_t most = 1;
    for (uint32_t rank = 0; rank < space_.ranks; ++rank) most = larger(most, plan().tokens[rank]);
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
    return plan().firstRows[expert] + offsetOf(expert, sender) + choice.position;
  }
  WEFT_DEVICE_INLINE uint32_t& scaleOf(uint32_t row, uint32_t word) const {
    const uint64_t run = step_.scaleRun;
    return step_.outScales[(uint64_t{row / step_.scaleRun} * step_.scaleWords + word) * run + row % step_.scaleRun];
  }

  WEFT_DEVICE_INLINE void receiveRows() const {
    const bool isInPlace = !kIsDirect && step_.layout == ExpertLayout::InPlace;
    const uint32_t length = isInPlace ? roundUp(step_.tailOffset() + step_.scaleWords * 4, kWordBytes) : step_.rowBytes;
    const uint32_t most = mostTokens();
    const auto receive = [&](uint32_t item, uint32_t begin, uint32_t end) {
      const uint32_t sender = item / most;
      const uint32_t token = item % most;
      if (token >= tokensOf(sender) || (isInPlace && isNear(sender))) return;
      const Choice* choices = choicesOf(sender, token);
      Choice choice{};
      const auto isChosen = [&](uint32_t k) { return isHere(choice = choices[k]); };
      const auto take = [&](uint32_t /*k*/, uint32_t position) {
        list_.words[position] = rowOf(sender, token, choice);
      };
      uint32_t count = Group::select(routing_.choices, isChosen, take);
      if (count == 0) return;
      if (step_.layout != ExpertLayout::ByExpert) count = 1;

      const char* from = space_.row(peerOf(sender).inboundHeap, half(), peerOf(sender).inbound, token);
      const auto to = [&](uint32_t index) {
        return isInPlace ? space_.row(space_.own, 0, sender, token) : step_.out + uint64_t{list_.words[index]} * length;
      };
      copyRow<Threads>(to, count, from, begin, end, step_.isAligned);
      if (begin > 0 || step_.outScales == nullptr) return;
      WEFT_NO_UNROLL
      for (uint32_t word = Group::lane(); word < step_.scaleWords; word += Threads::kLanes) {
        const auto scale = loadAligned<uint32_t>(from + step_.tailOffset() + word * sizeof(uint32_t));
        WEFT_NO_UNROLL
        for (uint32_t index = 0; index < count; ++index) scaleOf(list_.words[index], word) = scale;
      }
    };
    Group::grid().template forEachPiece<kPieceUnit<Threads>>(space_.ranks * most, length, true, receive);
  }

  /// Writes the handle and all that goes with the rows, a choice to a thread. Rows that are not in use come last.
  WEFT_DEVICE_INLINE void describeRows() const {
    const uint32_t experts = routing_.expertsPerRank;
    const uint32_t origins = step_.layout == ExpertLayout::ByExpert  ? plan().firstOrigins[experts]
                             : step_.layout == ExpertLayout::ByToken ? rowsOf(experts)
                                                                     : step_.capacity;
    if (Group::grid().isFirst()) *step_.handleHeader() = {Base::callNumber(), origins};

    const uint32_t most = mostTokens();
    Group::grid().forEach(space_.ranks * most * routing_.choices, [&](uint32_t item) {
      const uint32_t slot = routing_.tokenOf(item);
      describeChoice(slot / most, slot % most, item - slot * routing_.choices);
    });
    if (step_.layout != ExpertLayout::ByToken) return;
    Group::grid().forEach(step_.capacity - origins, [&](uint32_t spare) {
      step_.origins()[origins + spare] = {origins + spare, -1, 0};
      WEFT_NO_UNROLL
      for (uint32_t k = 0; k < routing_.choices; ++k) writeChoice(origins + spare, k, -1, 0);
    });
  }

  WEFT_DEVICE_INLINE void describeChoice(uint32_t sender, uint32_t token, uint32_t k) const {
    const bool isInPlace = step_.layout == ExpertLayout::InPlace;
    if (!isInPlace && token >= tokensOf(sender)) return;
    // In place, the inbox's choices are read before it is known whether they are this call's.
    const Choice* choices = choicesOf(sender, token);
    const bool exists = token < tokensOf(sender);
    const Choice own = choices[k];
    const bool isByExpert = step_.layout == ExpertLayout::ByExpert;
    const uint32_t first =
        isByExpert ? (isHere(own) ? k : RoutingView::kNone)
                   : RoutingView::findFirst(routing_.choices, [&](uint32_t each) { return isHere(choices[each]); });
    // The caller's indices may be gone by now, but this rank has sent them to itself too.
    if (sender == space_.rank && exists) {
      step_.handleIndices()[token * routing_.choices + k] =
          own.expert < 0 || isMasked(routing_.rankOf(own.expert)) ? -1 : own.expert;
    }
    if (!exists || first == RoutingView::kNone) {
      if (!isInPlace) return;
      const uint32_t row = sender * space_.tokens + token;
      if (k == 0) step_.origins()[row] = {row, -1, 0};
      return writeChoice(row, k, -1, 0);
    }

    const uint32_t row = rowOf(sender, token, choices[first]);
    const uint32_t expert = own.expert - firstExpert();
    if (k == first) {
      const uint32_t at = isByExpert ? plan().firstOrigins[expert] + row - plan().firstRows[expert] : row;
      step_.origins()[at] = {row, static_cast<int32_t>(sender), token * routing_.choices + k};
      if (step_.outTokens != nullptr) step_.outTokens[row] = static_cast<int32_t>(token);
    }
    if (!isByExpert) {
      writeChoice(row, k, isHere(own) ? static_cast<int32_t>(expert) : -1,
                  isHere(own) || step_.keepsAllWeights ? own.weight : 0);
    } else if (step_.outWeights != nullptr) {
      step_.outWeights[row] = own.weight;
    }
  }

  WEFT_DEVICE_INLINE void writeChoice(uint32_t row, uint32_t k, int32_t index, float weight) const {
    const uint64_t at = uint64_t{row} * routing_.choices + k;
    if (step_.outWeights != nullptr) step_.outWeights[at] = weight;
    if (step_.outIndices == nullptr) return;
    if (routing_.indexType == DataType::Int64) {
      static_cast<int64_t*>(step_.outIndices)[at] = index;
    } else {
      static_cast<int32_t*>(step_.outIndices)[at] = index;
    }
  }

  WEFT_DEVICE_INLINE void zeroGaps() const {
    Group::grid().forEachByWarp(routing_.expertsPerRank * step_.alignment, [&](uint32_t item) {
      const uint32_t expert = item / step_.alignment;
      const uint32_t row = plan().firstRows[expert] + rowsOf(expert) + item % step_.alignment;
      if (row >= plan().firstRows[expert + 1]) return;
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
  uint32_t* table_;
};

}  // namespace weft::detail::experts
