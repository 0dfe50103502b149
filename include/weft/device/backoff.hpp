#pragma once

// The back-off between two polls of a wait.

#include <sched.h>

#include <ctime>
#include <weft/device/target.hpp>

namespace weft::detail {

WEFT_DEVICE_INLINE int64_t nowNanoseconds() {
#if WEFT_ON_NVIDIA
  int64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
#elif WEFT_ON_AMD
  // This counter keeps its rate whatever the shaders' clock does: 25 MHz up to gfx90a, and 100 MHz after it.
#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__)
  constexpr int64_t kNanosecondsPerTick = 40;
#else
  constexpr int64_t kNanosecondsPerTick = 10;
#endif
  return static_cast<int64_t>(__builtin_amdgcn_s_memrealtime()) * kNanosecondsPerTick;
#else
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
#endif
}

#if !WEFT_ON_GPU
/// A hook that this thread calls periodically in a long wait. Only the library sets it, and each binary has its own.
inline thread_local void (*whileWaiting)() = nullptr;
#endif

/// Backs off after the failed poll number `polls`, and says whether to check for faults and the timeout.
/// A CPU thread spins briefly, then yields, then sleeps, because the rank that it waits for may need its core.
WEFT_DEVICE_INLINE bool rest(uint64_t polls) {
#if WEFT_ON_GPU
#if WEFT_ON_NVIDIA
  // Thousands of threads may be polling, which takes the L2 cache from the user's kernels. So from poll 128 on, a
  // thread naps for polls² / 16 ns, up to 16 µs, which is a few percent of its wait so far. A branch here would cost
  // the caller's kernel registers.
  asm volatile(
      "{ .reg .pred p; .reg .u32 n; min.u32 n, %0, 512; setp.ge.u32 p, n, 128;"
      " mul.lo.u32 n, n, n; shr.u32 n, n, 4; @p nanosleep.u32 n; }" ::"r"(static_cast<uint32_t>(polls)));
#endif
  return polls % 64 == 0;
#else
  constexpr uint64_t kSpins = 128;
  constexpr uint64_t kYields = 8192;
  if (polls < kSpins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` takes no time on a core that runs one thread, as Grace's do.
#endif
    return false;
  }
  if (polls < kYields) {
    sched_yield();
  } else {
    const timespec nap{0, static_cast<long>(smaller<uint64_t>(polls - kYields + 1, 500) * 1000)};
    nanosleep(&nap, nullptr);
  }
  return true;
#endif
}

/// Whether a wait that `rest` has told to check should also read the host's memory. On a GPU each such read holds up a
/// part of the L2 cache for a microsecond, so the warps of a large grid take turns. A turn lasts about a millisecond.
/// Every wait also asks once early, or a run of waits that each end before their turn would never see an abort.
WEFT_DEVICE_INLINE bool isTurnToAskHost([[maybe_unused]] uint32_t polls) {
#if WEFT_ON_GPU
  constexpr uint32_t kFirstPoll = 256;
  constexpr uint32_t kPollsInTurn = WEFT_ON_NVIDIA ? 64 : 1024;
  const uint32_t warpsInBlock = (blockDim.x + warpSize - 1) / warpSize;
  const uint32_t warps = warpsInBlock * gridDim.x;
  const uint32_t turns = warps <= 16 ? 1 : warps <= 128 ? 8 : 16;
  const uint32_t warp = warpsInBlock * blockIdx.x + threadIdx.x / warpSize;
  const bool isTurn = ((polls + warp * kPollsInTurn) & (turns * kPollsInTurn - 1)) == 0;
  return polls > kFirstPoll ? isTurn : polls == kFirstPoll;
#else
  return true;
#endif
}

}  // namespace weft::detail
