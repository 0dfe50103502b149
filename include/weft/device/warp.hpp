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
/// Joins the block's threads, so that each sees what the others wrote before, and tells each whether all said `yes`.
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

}  // namespace weft::detail
