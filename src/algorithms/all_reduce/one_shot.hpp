#pragma once

#include "algorithms/all_reduce/packet_steps.hpp"

namespace weft::detail {

/// Every rank sends its whole input to every peer, and reduces all of them: one crossing.
template <class Math>
WEFT_DEVICE_INLINE bool oneShotAllReduce(const TeamView& team, const Call& call, const Math& math) {
  const PacketSteps<Math> steps(team, call, math);
  return steps.run([&steps](Portion mine) {
    const uint32_t words = steps.wordCount();
    if (mine.first >= words) return true;
    steps.broadcast(steps.rank() * words + mine.first, steps.firstWord());
    WEFT_NO_UNROLL
    for (uint32_t i = mine.first + mine.step; i < words; i += mine.step)
      steps.broadcast(steps.rank() * words + i, steps.load(i));

    uint2 word = steps.firstWord();
    WEFT_NO_UNROLL
    for (uint32_t i = mine.first;; word = steps.load(i)) {
      if (!steps.reduceColumn(i, words, word)) return false;
      steps.store(i, word);
      i += mine.step;
      if (i >= words) return true;
    }
  });
}

}  // namespace weft::detail
