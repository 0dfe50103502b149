#pragma once

#include "algorithms/device/agreement.hpp"

namespace weft::detail {

template <class SpoilMore>
WEFT_DEVICE_COLD void failErrand(const TeamView& team, const Call& call, Turn turn, SpoilMore spoilMore) {
  if (becomesCloser(team, call, turn, team.own->errands)) {
    spoil(call.out, call.bytes);
    spoilMore();
    Block::all(true);
    holdStream(team);
  }
  if (Block::isLeader()) addRelease(counterOf(team.own->errands, call), blockWeight());
}

/// The start and the end of a kernel that is no turn, since not all ranks run it.
class Errand {
 public:
  /// Apart, so that the caller's first loads can be under way with these.
  WEFT_DEVICE_INLINE static Turn look(const TeamView& team, const Call& call) {
    return Turn::begin(team, call, team.own->errands);
  }

  WEFT_DEVICE_INLINE Errand(const TeamView& team, const Call& call, Turn turn)
      : team_(team),
        call_(call),
        turn_(turn),
        previous_(
            exchangeInDeviceIf(Block::index() == 0 && Block::isLeader(), &team.own->errands.running, turn_.number)) {}

  WEFT_DEVICE_INLINE bool isHealthy() const { return turn_.healthy; }

  /// Like `endTurn`. On a fault `spoilMore` spoils what the call does not name.
  template <class SpoilMore>
  WEFT_DEVICE_INLINE bool end(bool succeeded, SpoilMore spoilMore) const {
    // Another kernel of this rank has the same number, as graphs that are replayed side by side would.
    const bool isTwin = previous_ == turn_.number;
    if (isTwin) recordFault(team_.watch(team_.rank), FaultCause::ConcurrentCalls, Awaited::Nothing, 0, 0);
    if (__builtin_expect(!Block::all(succeeded && !isTwin), 0))
      return failErrand(team_, call_, turn_, spoilMore), false;
    if (Block::isLeader()) addRelaxed(counterOf(team_.own->errands, call_), blockWeight());
    return true;
  }

 private:
  const TeamView& team_;
  const Call& call_;
  const Turn turn_;
  const uint64_t previous_;
};

}  // namespace weft::detail
