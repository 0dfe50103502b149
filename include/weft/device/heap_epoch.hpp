#pragma once

// One call of a heap's team, as a run of epochs. In each, the members may write to each other, and then pass a
// dissemination barrier whose headers also check that they make the same call.
//
// Nobody reads another member's memory, and a header is sent only once all that its member wrote has arrived. So what a
// member does to its buffers after a fault cannot reach another's result.

#include <weft/device/heap_core.hpp>
#include <weft/device/heap_team_state.hpp>
#include <weft/device/team/call_check.hpp>

namespace weft::detail {

static_assert(sizeof(HeapTail) % alignof(HeapTeamSpace) == 0);

/// What a call needs of its team's handle.
struct HeapTeamRef {
  HeapTeamState* state;
  uint64_t id;
  HeapCore* core;
  Watch watch;
  char* base;  ///< These two spare a load for what lies in the heap itself.
  uint64_t bytes;
};

/// A put of a collective. `to` is symmetric, or else lies in this rank's own `HeapTeamSpace`.
struct HeapPart {
  char* to;
  const char* from;
  uint64_t bytes;
  bool isInSpace;
};

/// All callers make each call together. After a fault, none of the methods waits or sends anything.
template <Callers kCallers>
class HeapEpochs {
 public:
  using Group = ThreadGroup<kCallers>;

  WEFT_DEVICE_INLINE HeapEpochs(const HeapTeamRef& team, HeapCall call, uint32_t context)
      : team_(team), signature_(call.signature()), context_(context) {
    Group::join();
    wasInCall_ = exchangeInDeviceIf(fromEnd() == 0, &team.state->isInCall, 1);  // Not needed before `begin`.
    epoch_ = {team.state->epochs + 1, true};
    rank_ = team.state->rank;
    size_ = team.state->size;
    if (team.state->id != team.id) {
      refuse(FaultCause::NoSuchTeam, 0);
      size_ = 1;
    }
    if (team.watch.hasFault()) isSound_ = false;
  }

  WEFT_DEVICE_INLINE int rank() const { return rank_; }
  WEFT_DEVICE_INLINE int size() const { return size_; }
  WEFT_DEVICE_INLINE bool isSound() const { return isSound_; }
  WEFT_DEVICE_INLINE const HeapTeamState& state() const { return *team_.state; }
  WEFT_DEVICE_INLINE uint64_t signature() const { return signature_; }
  WEFT_DEVICE_INLINE Epoch epoch() const { return epoch_; }

  /// For a mistake that each caller finds.
  WEFT_DEVICE_INLINE void refuse(FaultCause cause, uint64_t seen) {
    if (isSound_ && Group::index() == 0) recordFault(team_.watch, cause, Awaited::Nothing, signature_, seen);
    isSound_ = false;
  }
  /// For one that only this caller finds.
  WEFT_DEVICE_INLINE void refuseFor(int member, FaultCause cause, uint64_t expected, uint64_t seen) {
    recordFault(watchOf(member), cause, Awaited::HeapCall, expected, seen);
    isSound_ = false;
  }

  /// The output must be symmetric. If it `isShared`, all members must name the same.
  WEFT_DEVICE_INLINE void nameOutput(const char* output, uint64_t bytes, bool isShared) {
    uint64_t place = addressOf(output) - addressOf(team_.base);
    if (__builtin_expect(!fits(place, bytes, team_.bytes), 0)) {
      place = bytes == 0 && output == nullptr ? 0 : team_.core->placeOf(output, bytes);
      if (place == HeapCore::kNowhere) refuse(FaultCause::OutputNotSymmetric, addressOf(output));
    }
    if (isShared) output_ = place;
  }

  /// After the checks of the arguments. False after a fault.
  WEFT_DEVICE_INLINE bool begin() {
    if (isSound_ && wasInCall_ != 0) refuseFor(rank_, FaultCause::ConcurrentHeapCalls, signature_, 0);
    return agree();
  }

  /// Then each caller sees what the others wrote, and knows whether all of them are sound.
  WEFT_DEVICE_INLINE bool agree() { return isSound_ = Group::all(isSound_); }

  WEFT_DEVICE_INLINE bool end() {
    if (isSound_ && fromEnd() == 0) {
      team_.state->epochs = epoch_.number - 1;
      storeRelaxed(&team_.state->isInCall, 0);
    }
    return agree();
  }

  /// Fills an output with ones, unless it is not symmetric. The callers must agree before and after.
  WEFT_DEVICE_INLINE void poison(char* output, uint64_t bytes) const {
    if (team_.core->placeOf(output, bytes) == HeapCore::kNowhere) return;
    WEFT_NO_UNROLL
    for (uint64_t at = Group::index() * sizeof at; at < bytes; at += Group::count() * sizeof at) {
      storeBytes(output + at, bytes - at, ~uint64_t{0});
    }
  }

  // An epoch of puts is any number of `scatter`s, and then a `barrier`.

  /// Puts `partOf(member)` to each member. All callers give the same parts, and share the copies.
  template <class PartOf>
  WEFT_DEVICE_INLINE void scatter(PartOf partOf) {
    if (!isSound_) return;
    WEFT_NO_UNROLL
    for (int step = 1; step <= size_; ++step) {
      const HeapPart part = partOf(after(step));
      char* there = map(part, after(step));
      if (there != nullptr && there != part.from)
        copyAmong(there, part.from, part.bytes, Group::index(), Group::count());
    }
    WEFT_NO_UNROLL
    for (int step = 1 + static_cast<int>(Group::index()); step <= size_; step += static_cast<int>(Group::count())) {
      const HeapPart part = partOf(after(step));
      if (part.bytes > 0 && map(part, after(step)) == nullptr) putFar(part, after(step));
    }
  }

  /// A few bytes, by this caller alone.
  WEFT_DEVICE_INLINE void put(HeapPart part, int member) {
    if (char* there = map(part, member)) return copyAlone(there, part.from, part.bytes);
    putFar(part, member);
  }

  /// Has the next barrier first complete the earlier requests on this context.
  WEFT_DEVICE_INLINE void requireQuiet() { needsQuiet_ = true; }

  /// Afterwards each member sees what the others wrote before. False after a fault.
  WEFT_DEVICE_INLINE bool barrier() {
    if (!Group::all(!needsQuiet_) && agree() && Group::index() == 0) isSound_ = team_.core->quiet(context_);
    needsQuiet_ = false;
    WEFT_NO_UNROLL
    for (int round = 0, distance = 1; agree() && distance < size_; ++round, distance *= Space::kRadix) {
      sendHeaders</*kOfPackets=*/false>(round, distance);
      awaitHeaders</*kOfPackets=*/false>(round, distance);
    }
    return endEpoch();
  }

  /// An epoch of packets needs no fence, since they order nothing. It has one round, and follows `begin`.
  template <class Send, class Receive>
  WEFT_DEVICE_INLINE bool exchangePackets(Send send, Receive receive) {
    if (!isSound_) return false;
    sendHeaders</*kOfPackets=*/true>(0, 1);
    send();
    Group::join();  // The output may be the input.
    awaitHeaders</*kOfPackets=*/true>(0, 1);
    isSound_ = isSound_ && receive();
    agree();
    return endEpoch();
  }

  WEFT_DEVICE_INLINE Stall stallOn(int member) const {
    return {watchOf(member), Awaited::HeapCall, signature_, epoch_.number};
  }

 private:
  using Space = HeapTeamSpace;

  /// The headers take the last callers, since the first have the data.
  WEFT_DEVICE_INLINE static int fromEnd() { return static_cast<int>(Group::count() - 1 - Group::index()); }
  /// `steps` is from 0 to the size.
  WEFT_DEVICE_INLINE int after(int steps) const { return rank_ + steps - (rank_ + steps >= size_ ? size_ : 0); }
  WEFT_DEVICE_INLINE int heapRankOf(int member) const { return state().members[member].rank; }
  WEFT_DEVICE_INLINE Watch watchOf(int member) const { return team_.core->peers[heapRankOf(member)].watch; }

  /// Where that member has what lies at `own` in this rank's space.
  WEFT_DEVICE_INLINE uint64_t offsetIn(int member, const void* own) const {
    const uint64_t space = team_.bytes + sizeof(HeapTail) + uint64_t{state().members[member].space} * sizeof(Space);
    return space + (addressOf(own) - addressOf(state().own));
  }

  WEFT_DEVICE_INLINE char* mapSpace(void* own, int member) const {
    if (state().takesPackets) {
      return reinterpret_cast<char*>(state().spaces[member]) + (addressOf(own) - addressOf(state().own));
    }
    char* base = team_.core->peers[heapRankOf(member)].bases[0];
    return base != nullptr ? base + offsetIn(member, own) : nullptr;
  }

  WEFT_DEVICE_INLINE char* map(HeapPart part, int member) const {
    if (part.bytes == 0) return nullptr;
    return part.isInSpace ? mapSpace(part.to, member) : team_.core->map(part.to, part.bytes, heapRankOf(member));
  }

  WEFT_DEVICE_OUTLINE static void copyAmong(char* to, const char* from, uint64_t bytes, uint32_t index,
                                            uint32_t count) {
    weft::copy(to, from, bytes, index, count);
  }

  WEFT_DEVICE_INLINE void putFar(HeapPart part, int member) {
    const char* to = part.isInSpace ? team_.base + offsetIn(member, part.to) : part.to;
    const HeapTransfer asked{to, const_cast<char*>(part.from), part.bytes, false, false, part.isInSpace};
    isSound_ = isSound_ && team_.core->transfer(asked, {heapRankOf(member), context_});
    needsQuiet_ = true;
  }

  /// Never 0, and not that of the epoch which had the same half before.
  WEFT_DEVICE_INLINE uint64_t flagged(uint64_t value) const { return (epoch_.number / 2 % 2 + 1) << 62U | value; }

  /// On the CPU order costs little, and also covers the reuse of the packets' memory.
  WEFT_DEVICE_INLINE static constexpr bool isRelaxed(bool isOfPackets) { return isOfPackets && WEFT_ON_GPU; }

  /// Calls `visit(header, steps)` for this caller's share of a round's partners, who are so many members away.
  template <class Visit>
  WEFT_DEVICE_INLINE void forEachPartner(int round, int distance, Visit visit) {
    WEFT_NO_UNROLL
    for (int k = 1 + fromEnd(); k < int{Space::kRadix} && k * distance < size_ && isSound_;
         k += static_cast<int>(Group::count())) {
      visit(state().own->headers[epoch_.half()][round][k], k * distance);
    }
  }

  template <bool kOfPackets>
  WEFT_DEVICE_INLINE void sendHeaders(int round, int distance) {
    forEachPartner(round, distance, [&](Space::Header& own, int steps) {
      const int member = after(steps);
      auto* header = kOfPackets ? &state().spaces[member]->headers[epoch_.half()][0][steps]
                                : reinterpret_cast<Space::Header*>(mapSpace(&own, member));
      if (kOfPackets || header != nullptr) {
        storeRelaxed(&header->output, flagged(output_));
        if (isRelaxed(kOfPackets)) return storeRelaxed(&header->signature, flagged(signature_));
        storeRelease(&header->signature, flagged(signature_));  // Pairs with the acquire in `awaitHeaders`.
      } else {
        isSound_ = team_.core->storeInTail(offsetIn(member, &own), flagged(signature_), flagged(output_),
                                           {heapRankOf(member), context_});
      }
    });
  }

  template <bool kOfPackets>
  WEFT_DEVICE_INLINE void awaitHeaders(int round, int distance) {
    forEachPartner(round, distance, [&](const Space::Header& header, int steps) {
      const int member = after(size_ - steps);
      uint64_t signature = 0;
      uint64_t output = 0;
      const auto hasArrived = [&] {
        output = loadRelaxed(&header.output) ^ flagged(0);
        signature =
            (isRelaxed(kOfPackets) ? loadRelaxed(&header.signature) : loadAcquire(&header.signature)) ^ flagged(0);
        return (signature | output) >> 62U == 0;
      };
      isSound_ = waitUntil(hasArrived, [&] { return stallOn(member); });
      if (!isSound_ || allOf(signature == signature_, output == output_)) return;
      if (signature != signature_) return refuseFor(member, FaultCause::DifferentHeapCalls, signature_, signature);
      refuseFor(member, FaultCause::DifferentOutputs, signature_, output - output_);
    });
  }

  /// Once the callers agree.
  WEFT_DEVICE_INLINE bool endEpoch() {
    // Only long waits read the host's status, so a run of short ones would miss its fault.
    if (__builtin_expect(isSound_ && (epoch_.number % 1024 == 0 || epoch_.scrubs()), 0)) {
      isSound_ = !readHostFlags(team_.watch);
      if (epoch_.scrubs() && state().takesPackets) {
        for (uint32_t at = Group::index(); at < Space::kPackets; at += Group::count()) {
          state().own->packets[epoch_.half()][at].clear();
        }
        fence();  // Before the next header, which lets the peers write there again.
      }
      agree();
    }
    ++epoch_.number;
    return isSound_;
  }

  const HeapTeamRef team_;
  const uint64_t signature_;
  const uint32_t context_;
  Epoch epoch_{};
  uint64_t output_ = 0;
  uint64_t wasInCall_ = 0;
  int rank_;
  int size_;
  bool isSound_ = true;
  bool needsQuiet_ = false;
};

}  // namespace weft::detail
