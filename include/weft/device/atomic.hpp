#pragma once

// The few atomic operations that the protocols need. All are at system scope unless their name says otherwise, so
// they hold between GPUs and between a GPU and the host.

#include <weft/device/target.hpp>

namespace weft::detail {

WEFT_DEVICE_INLINE uint64_t loadRelaxed(const uint64_t* word) {
#if WEFT_ON_GPU
  uint64_t value;
  asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE uint64_t loadAcquire(const uint64_t* word) {
#if WEFT_ON_GPU
  uint64_t value;
  asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

/// May be served from the block's own cache: it sees the stores that happen before it, and perhaps no others.
WEFT_DEVICE_INLINE uint64_t loadInBlock(const uint64_t* word) {
#if WEFT_ON_GPU
  uint64_t value;
  asm volatile("ld.relaxed.cta.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return loadRelaxed(word);
#endif
}

/// The sum of two counters that share 16 aligned bytes, in one load on a GPU.
template <bool kAcquire>
WEFT_DEVICE_INLINE uint64_t loadSum(const uint64_t* pair) {
#if WEFT_ON_GPU
  uint64_t first;
  uint64_t second;
  if constexpr (kAcquire) {
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair) : "memory");
  } else {
    asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];" : "=l"(first), "=l"(second) : "l"(pair) : "memory");
  }
  return first + second;
#else
  return kAcquire ? loadAcquire(pair) + loadAcquire(pair + 1) : loadRelaxed(pair) + loadRelaxed(pair + 1);
#endif
}

/// Sequentially consistent.
WEFT_DEVICE_INLINE void fence() {
#if WEFT_ON_GPU
  asm volatile("fence.sc.sys;" ::: "memory");
#elif !defined(__SANITIZE_THREAD__)  // It knows no fences, and GCC says so.
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

WEFT_DEVICE_INLINE void storeRelaxed(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void storeRelease(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

WEFT_DEVICE_INLINE void addRelaxed(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void addRelease(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("red.release.sys.global.add.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  __atomic_fetch_add(word, value, __ATOMIC_RELEASE);
#endif
}

// The next four are relaxed, and atomic among the threads of one device.

WEFT_DEVICE_INLINE uint64_t fetchAddInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  return atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
#else
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE uint64_t exchangeInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  return atomicExch(reinterpret_cast<unsigned long long*>(word), value);
#else
  return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE bool replaceInDevice(uint64_t* word, uint64_t expected, uint64_t value) {
#if WEFT_ON_GPU
  return atomicCAS(reinterpret_cast<unsigned long long*>(word), expected, value) == expected;
#else
  return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
#endif
}

WEFT_DEVICE_INLINE void raiseInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("red.relaxed.gpu.global.max.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  while (true) {
    const uint64_t seen = loadRelaxed(word);
    if (seen >= value || replaceInDevice(word, seen, value)) return;
  }
#endif
}

// The rest order among the threads of one device. Those named `pass` both acquire and release.

WEFT_DEVICE_INLINE uint64_t acquireInDevice(const uint64_t* word) {
#if WEFT_ON_GPU
  uint64_t value;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
#else
  return loadAcquire(word);
#endif
}

WEFT_DEVICE_INLINE void releaseInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
  storeRelease(word, value);
#endif
}

WEFT_DEVICE_INLINE uint64_t passAddInDevice(uint64_t* word, uint64_t value) {
#if WEFT_ON_GPU
  uint64_t held;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;" : "=l"(held) : "l"(word), "l"(value) : "memory");
  return held;
#else
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
#endif
}

WEFT_DEVICE_INLINE bool passReplaceInDevice(uint64_t* word, uint64_t expected, uint64_t value) {
#if WEFT_ON_GPU
  uint64_t held;
  asm volatile("atom.acq_rel.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(held)
               : "l"(word), "l"(expected), "l"(value)
               : "memory");
  return held == expected;
#else
  return __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
#endif
}

}  // namespace weft::detail
