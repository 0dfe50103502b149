#pragma once

#include <weft/device/warp.hpp>

namespace weft {

/// Who makes a call. With `Thread`, each caller asks for something of its own. With the others, all threads of the warp
/// or block make the same call, and it is carried out once. On the CPU all three are the calling thread.
enum class Callers { Thread, Warp, Block };

namespace detail {

/// The threads that make one call.
template <Callers kCallers>
struct ThreadGroup {
  static constexpr bool kIsAlone = kCallers == Callers::Thread || !WEFT_ON_GPU;

  WEFT_DEVICE_INLINE static uint32_t index() {
    return kIsAlone ? 0 : kCallers == Callers::Warp ? threadInBlock() % kWarpLanes : threadInBlock();
  }

  WEFT_DEVICE_INLINE static uint32_t count() {
    if (kIsAlone) return 1;
    const uint32_t fromFirst = threadsInBlock() - (threadInBlock() - index());
    return kCallers == Callers::Warp && fromFirst > kWarpLanes ? kWarpLanes : fromFirst;
  }

  /// Each sees what the others wrote before.
  WEFT_DEVICE_INLINE static void join() {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) joinLanes(kAllLanes);
    if constexpr (kCallers == Callers::Block) __syncthreads();
#endif
  }

  /// Joins too.
  WEFT_DEVICE_INLINE static bool all(bool yes) {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) return join(), voteOfLanes(kAllLanes, !yes) == 0;
    if constexpr (kCallers == Callers::Block) return allInBlock(yes);
#endif
    return yes;
  }

  /// Joins too, and gives all the first one's value.
  WEFT_DEVICE_INLINE static uint64_t fromFirst(uint64_t value) {
#if WEFT_ON_GPU
    if constexpr (kCallers == Callers::Warp) return join(), valueOfLane(kAllLanes, value, 0);
    if constexpr (kCallers == Callers::Block) {
      __shared__ uint64_t first;
      if (index() == 0) first = value;
      join();
      value = first;
      join();
    }
#endif
    return value;
  }
};

/// One of the callers runs `work` once all have come, and all get its result.
template <Callers kCallers, class Work>
WEFT_DEVICE_INLINE bool onceAmong(Work work) {
  ThreadGroup<kCallers>::join();
  return ThreadGroup<kCallers>::all(ThreadGroup<kCallers>::index() != 0 || work());
}

/// The same for work that gives a word.
template <Callers kCallers, class Work>
WEFT_DEVICE_INLINE uint64_t wordAmong(Work work) {
  ThreadGroup<kCallers>::join();
  return ThreadGroup<kCallers>::fromFirst(ThreadGroup<kCallers>::index() == 0 ? work() : 0);
}

}  // namespace detail

}  // namespace weft
