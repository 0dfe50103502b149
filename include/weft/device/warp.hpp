#pragma once

// A thread's place in its block, and what the lanes of a warp can do together. A warp has 32 lanes on NVIDIA's GPUs,
// and 64 on AMD's Instinct.

#include <weft/device/target.hpp>

namespace weft::detail {

#if WEFT_FOR_AMD
using LaneMask = uint64_t;
#else
using LaneMask = uint32_t;
#endif

inline constexpr uint32_t kWarpLanes = 8 * sizeof(LaneMask);
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

#if WEFT_ON_AMD && defined(__AMDGCN_WAVEFRONT_SIZE)
static_assert(__AMDGCN_WAVEFRONT_SIZE == kWarpLanes, "the host plans for wavefronts of 64 lanes");
#endif

WEFT_DEVICE_INLINE uint32_t threadInBlock() {
#if WEFT_ON_GPU
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
#else
  return 0;
#endif
}

WEFT_DEVICE_INLINE uint32_t threadsInBlock() {
#if WEFT_ON_GPU
  return blockDim.x * blockDim.y * blockDim.z;
#else
  return 1;
#endif
}

#if WEFT_ON_GPU
/// A barrier of the block: each thread sees what the others wrote before, and learns whether all passed `yes`.
__device__ __forceinline__ bool allInBlock(bool yes) {
#if WEFT_ON_AMD
  // HIP does not promise that its reduction orders global memory.
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  const bool all = __syncthreads_and(yes) != 0;
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  return all;
#else
  return __syncthreads_and(yes) != 0;
#endif
}
#endif

// All of `members` make these calls.

/// Each sees what the others wrote before.
WEFT_DEVICE_INLINE void joinLanes([[maybe_unused]] LaneMask members) {
#if WEFT_ON_NVIDIA
  __syncwarp(members);
#elif WEFT_ON_AMD
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#endif
}

WEFT_DEVICE_INLINE LaneMask voteOfLanes(LaneMask members, bool yes) {
#if WEFT_ON_NVIDIA
  return __ballot_sync(members, yes);
#elif WEFT_ON_AMD
  return __ballot(yes) & members;
#else
  return yes ? members : 0;
#endif
}

WEFT_DEVICE_INLINE bool allOfLanes(LaneMask members, bool yes) {
#if WEFT_ON_NVIDIA
  return __all_sync(members, yes) != 0;
#else
  return voteOfLanes(members, !yes) == 0;
#endif
}

template <class Value>
WEFT_DEVICE_INLINE Value valueOfLane([[maybe_unused]] LaneMask members, Value value, [[maybe_unused]] uint32_t lane) {
#if WEFT_ON_NVIDIA
  return __shfl_sync(members, value, lane);
#elif WEFT_ON_AMD
  return __shfl(value, static_cast<int>(lane));
#else
  return value;
#endif
}

/// Lanes of a warp that work together for a while. On the CPU, the calling thread alone.
class Lanes {
 public:
  using Mask = LaneMask;
  static constexpr uint32_t kMost = kWarpLanes;

#if WEFT_ON_AMD
  /// Of the lanes that make this call together, those with the same `subject` run `work` to its end before others
  /// begin.
  template <class Work>
  __device__ __forceinline__ static void takeTurns(const void* subject, Work work) {
    // All leave the loop at once, or the compiler could move `work` behind it.
    for (Mask left = __ballot(1); left != 0;) {
      const bool hasTurn = valueOfLane(left, addressOf(subject), highest(left)) == addressOf(subject);
      left &= ~__ballot(hasTurn);
      if (hasTurn) work();
    }
  }
#endif

  /// Those that make this call together and with the same `subject`. Each sees what the others wrote before.
  WEFT_DEVICE_INLINE static Lanes sharing([[maybe_unused]] const void* subject) {
    Lanes lanes;
#if WEFT_ON_NVIDIA
    lanes.members_ = __match_any_sync(__activemask(), static_cast<unsigned long long>(addressOf(subject)));
    asm("mov.u32 %0, %%laneid;" : "=r"(lanes.own_));
#elif WEFT_ON_AMD
    takeTurns(subject, [&] { lanes.members_ = __ballot(1); });
    lanes.own_ = __lane_id();
#endif
    lanes.join();
    return lanes;
  }

  WEFT_DEVICE_INLINE uint32_t own() const { return own_; }
  WEFT_DEVICE_INLINE uint32_t last() const { return highest(members_); }
  WEFT_DEVICE_INLINE bool isLast() const { return own_ == last(); }
  /// The member before this one; itself if it is the first.
  WEFT_DEVICE_INLINE uint32_t previous() const {
    return (members_ & below()) != 0 ? highest(members_ & below()) : own_;
  }
  /// The member after this one; itself if it is the last.
  WEFT_DEVICE_INLINE uint32_t next() const { return isLast() ? own_ : highest(lowestAbove(members_)); }
  /// The last member before the next of `starts`, which may be this one.
  WEFT_DEVICE_INLINE uint32_t endOfRun(Mask starts) const { return highest(members_ & (lowestAbove(starts) - 1)); }

  // All members make these calls.

  WEFT_DEVICE_INLINE void join() const { joinLanes(members_); }
  WEFT_DEVICE_INLINE Mask vote(bool yes) const { return voteOfLanes(members_, yes); }

  template <class Value>
  WEFT_DEVICE_INLINE Value from(uint32_t lane, Value value) const {
    return valueOfLane(members_, value, lane);
  }

  /// The sum of `count`, which is below 8, over the members before this one.
  WEFT_DEVICE_INLINE uint32_t sumBefore(uint32_t count) const {
    uint32_t sum = 0;
    WEFT_UNROLL
    for (uint32_t bit = 1; bit < 8; bit *= 2) sum += bit * countBits(vote((count & bit) != 0) & below());
    return sum;
  }

  WEFT_DEVICE_INLINE static uint32_t countBits(Mask mask) {
#if WEFT_ON_NVIDIA
    return __popc(mask);
#else
    return __builtin_popcountll(mask);
#endif
  }

  /// The place of the highest bit, of which there must be one.
  WEFT_DEVICE_INLINE static uint32_t highest(Mask mask) {
#if WEFT_ON_NVIDIA
    return kMost - 1 - __clz(mask);
#else
    return 63 - __builtin_clzll(mask);
#endif
  }

 private:
  WEFT_DEVICE_INLINE Mask below() const { return (Mask{1} << own_) - 1; }

  /// Of the bits of `mask` above this lane's, the lowest alone.
  WEFT_DEVICE_INLINE Mask lowestAbove(Mask mask) const {
    const Mask later = mask & ~below() & ~(Mask{1} << own_);
    return later & (0 - later);
  }

  Mask members_ = 1;
  uint32_t own_ = 0;
};

}  // namespace weft::detail
