#pragma once

// Atomic access to plain memory, for users' own protocols. Under a CUDA compiler the orders and scopes are libcu++'s,
// so its names may be passed too. A CPU thread has only the system's scope, and so have all but integers
// on AMD's GPUs.

#include <type_traits>
#include <weft/device/target.hpp>

#if defined(__CUDACC__)
#include <cuda/atomic>
#endif

namespace weft {

#if defined(__CUDACC__)
using MemoryOrder = ::cuda::memory_order;
using MemoryScope = ::cuda::thread_scope;

inline constexpr MemoryOrder memoryOrderRelaxed = ::cuda::memory_order_relaxed;
inline constexpr MemoryOrder memoryOrderAcquire = ::cuda::memory_order_acquire;
inline constexpr MemoryOrder memoryOrderRelease = ::cuda::memory_order_release;
inline constexpr MemoryOrder memoryOrderAcqRel = ::cuda::memory_order_acq_rel;
inline constexpr MemoryOrder memoryOrderSeqCst = ::cuda::memory_order_seq_cst;
inline constexpr MemoryScope scopeSystem = ::cuda::thread_scope_system;
inline constexpr MemoryScope scopeDevice = ::cuda::thread_scope_device;
#else
using MemoryOrder = int;
using MemoryScope = int;

inline constexpr MemoryOrder memoryOrderRelaxed = __ATOMIC_RELAXED;
inline constexpr MemoryOrder memoryOrderAcquire = __ATOMIC_ACQUIRE;
inline constexpr MemoryOrder memoryOrderRelease = __ATOMIC_RELEASE;
inline constexpr MemoryOrder memoryOrderAcqRel = __ATOMIC_ACQ_REL;
inline constexpr MemoryOrder memoryOrderSeqCst = __ATOMIC_SEQ_CST;
inline constexpr MemoryScope scopeSystem = 0;
inline constexpr MemoryScope scopeDevice = 1;
#endif

#if WEFT_ON_AMD
namespace detail {
template <class T, MemoryScope kScope>
inline constexpr bool kHasAgentScope = std::is_integral_v<T> && kScope == scopeDevice;
}  // namespace detail
#endif

template <class T, MemoryScope kScope = scopeSystem>
WEFT_DEVICE_INLINE T atomicLoad(const volatile T* pointer, MemoryOrder order) {
#if defined(__CUDACC__)
  return ::cuda::atomic_ref<T, kScope>(*const_cast<T*>(pointer)).load(order);
#else
#if WEFT_ON_AMD
  if constexpr (detail::kHasAgentScope<T, kScope>) {
    return __hip_atomic_load(pointer, order, __HIP_MEMORY_SCOPE_AGENT);
  }
#endif
  T value;
  __atomic_load(pointer, &value, order);
  return value;
#endif
}

/// Only the pointer decides `T`, here and below, so the value may be a literal of another type.
template <class T, MemoryScope kScope = scopeSystem>
WEFT_DEVICE_INLINE void atomicStore(volatile T* pointer, std::remove_cv_t<T> value, MemoryOrder order) {
#if defined(__CUDACC__)
  ::cuda::atomic_ref<T, kScope>(*const_cast<T*>(pointer)).store(value, order);
#else
#if WEFT_ON_AMD
  if constexpr (detail::kHasAgentScope<T, kScope>) {
    return __hip_atomic_store(pointer, value, order, __HIP_MEMORY_SCOPE_AGENT);
  }
#endif
  __atomic_store(pointer, &value, order);
#endif
}

/// Stores `value` if the memory holds `expected`. If it does not, puts what it holds in `expected` and orders nothing.
template <class T, MemoryScope kScope = scopeSystem>
WEFT_DEVICE_INLINE bool atomicCompareExchange(volatile T* pointer, T& expected, std::remove_cv_t<T> value,
                                              MemoryOrder order) {
#if defined(__CUDACC__)
  return ::cuda::atomic_ref<T, kScope>(*const_cast<T*>(pointer))
      .compare_exchange_strong(expected, value, order, memoryOrderRelaxed);
#else
#if WEFT_ON_AMD
  if constexpr (detail::kHasAgentScope<T, kScope>) {
    return __hip_atomic_compare_exchange_strong(pointer, &expected, value, order, memoryOrderRelaxed,
                                                __HIP_MEMORY_SCOPE_AGENT);
  }
#endif
  return __atomic_compare_exchange(pointer, &expected, &value, false, order, memoryOrderRelaxed);
#endif
}

/// Returns the value from before.
template <class T, MemoryScope kScope = scopeSystem>
WEFT_DEVICE_INLINE T atomicFetchAdd(volatile T* pointer, std::remove_cv_t<T> value, MemoryOrder order) {
#if defined(__CUDACC__)
  return ::cuda::atomic_ref<T, kScope>(*const_cast<T*>(pointer)).fetch_add(value, order);
#else
#if WEFT_ON_AMD
  if constexpr (detail::kHasAgentScope<T, kScope>) {
    return __hip_atomic_fetch_add(pointer, value, order, __HIP_MEMORY_SCOPE_AGENT);
  }
#endif
  if constexpr (std::is_integral_v<T>) {
    return __atomic_fetch_add(pointer, value, order);
  } else {
    T before = weft::atomicLoad(pointer, memoryOrderRelaxed);
    while (!weft::atomicCompareExchange(pointer, before, before + value, order)) {
    }
    return before;
  }
#endif
}

}  // namespace weft
