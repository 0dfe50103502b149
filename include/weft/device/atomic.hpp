#pragma once

// The few atomic operations that the protocols need. All are at system scope unless their name says otherwise, so
// they hold between GPUs and between a GPU and the host. On AMD's GPUs the compiler's own atomics have that scope.

#include <weft/device/target.hpp>

namespace weft::detail {

WEFT_DEVICE_INLINE uint64_t loadRelaxed(const uint64_t* word) {
#if WEFT_ON_NVIDIA
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE uint64_t loadAcquire(const uint64_t* word) {
#if WEFT_ON_NVIDIA
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

/// May be served from the block's own cache: it sees the stores that happen before it, and perhaps no others.
WEFT_DEVICE_INLINE uint64_t loadInBlock(const uint64_t* word) {
#if WEFT_ON_NVIDIA
  uint64_t value;
  asm volatile("ld.relaxed.cta.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#elif WEFT_ON_AMD
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  return loadRelaxed(word);
#endif
}

/// The sum of two counters that share 16 aligned bytes. The first is no older than the second: an NVIDIA GPU gets both
/// in one load, and the others load the second first.
template <bool kAcquire>
WEFT_DEVICE_INLINE uint64_t loadSum(const uint64_t* pair) {
#if WEFT_ON_NVIDIA
  uint64_t first;
  uint64_t second;
  if constexpr (kAcquire) {
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair) : "memory");
  } else {
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair) : "memory");
  }
  return first + second;
#else
  const uint64_t second = kAcquire ? loadAcquire(pair + 1) : loadRelaxed(pair + 1);
  return second + (kAcquire ? loadAcquire(pair) : loadRelaxed(pair));
#endif
}

/// Sequentially consistent.
WEFT_DEVICE_INLINE void fence() {
#if WEFT_ON_NVIDIA
  asm volatile("fence.sc.sys;" ::: "memory");
#elif !defined(__SANITIZE_THREAD__)  // It knows no fences, and GCC says so.
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

/// Acquires and releases.
WEFT_DEVICE_INLINE void orderingFence() {
#if WEFT_ON_NVIDIA
  asm volatile("fence.acq_rel.sys;" ::: "memory");
#elif !defined(__SANITIZE_THREAD__)
  __atomic_thread_fence(__ATOMIC_ACQ_REL);
#endif
}

WEFT_DEVICE_INLINE void storeRelaxed(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void storeRelease(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

WEFT_DEVICE_INLINE void addRelaxed(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void addRelease(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("red.release.sys.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELEASE);
#endif
}

#if WEFT_ON_AMD
/// Replaces the word with `change(word)`, relaxed, and returns what it held. PCIe carries no bitwise atomics.
template <class Word, class Change>
__device__ __forceinline__ Word changeBySwapping(Word* word, Change change) {
  Word held = __atomic_load_n(word, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(word, &held, change(held), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
  return held;
}
#endif

// The next four are relaxed, and atomic among the threads of one device.

WEFT_DEVICE_INLINE uint64_t fetchAddInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  return atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
#elif WEFT_ON_AMD
  return __hip_atomic_fetch_add(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE uint64_t exchangeInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  return atomicExch(reinterpret_cast<unsigned long long*>(word), value);
#elif WEFT_ON_AMD
  return __hip_atomic_exchange(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
  return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE bool replaceInDevice(uint64_t* word, uint64_t expected, uint64_t value) {
#if WEFT_ON_NVIDIA
  return atomicCAS(reinterpret_cast<unsigned long long*>(word), expected, value) == expected;
#elif WEFT_ON_AMD
  return __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                              __HIP_MEMORY_SCOPE_AGENT);
#else
  return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void raiseInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#elif WEFT_ON_AMD
  __hip_atomic_fetch_max(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
  while (true) {
    const uint64_t seen = loadRelaxed(word);
    if (seen >= value || replaceInDevice(word, seen, value)) return;
  }
#endif
}

// The rest order among the threads of one device. Those named `pass` both acquire and release.

WEFT_DEVICE_INLINE uint64_t acquireInDevice(const uint64_t* word) {
#if WEFT_ON_NVIDIA
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#elif WEFT_ON_AMD
  return __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT);
#else
  return loadAcquire(word);
#endif
}

WEFT_DEVICE_INLINE void releaseInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#elif WEFT_ON_AMD
  __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
#else
  storeRelease(word, value);
#endif
}

WEFT_DEVICE_INLINE uint64_t passAddInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_NVIDIA
  uint64_t held;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;" : "=l"(held) : "l"(word), "l"(value) : "memory");
  return held;
#elif WEFT_ON_AMD
  return __hip_atomic_fetch_add(word, value, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT);
#else
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
#endif
}

WEFT_DEVICE_INLINE bool passReplaceInDevice(uint64_t* word, uint64_t expected, uint64_t value) {
#if WEFT_ON_NVIDIA
  uint64_t held;
  asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(held)
               : "l"(word), "l"(expected), "l"(value)
               : "memory");
  return held == expected;
#elif WEFT_ON_AMD
  return __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE,
                                              __HIP_MEMORY_SCOPE_AGENT);
#else
  return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
#endif
}

}  // namespace weft::detail
