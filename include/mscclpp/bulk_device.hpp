#pragma once

// Asynchronous copies between global and shared memory, on NVIDIA GPUs from sm_90. One thread starts each copy.
// Addresses and sizes are multiples of 16.

#include <cstdint>
#include <mscclpp/assert_device.hpp>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define MSCCLPP_BULK_AVAILABLE 1
#else
#define MSCCLPP_BULK_AVAILABLE 0
#endif

// Both of nvcc's passes must see these.
#if defined(MSCCLPP_DEVICE_CUDA)
#include <cuda_bf16.h>

#include <type_traits>
#include <weft/device/bare_wait.hpp>
#endif

namespace mscclpp {

#if MSCCLPP_BULK_AVAILABLE
namespace detail {

MSCCLPP_DEVICE_INLINE uint32_t sharedAddressOf(const void* pointer) {
  MSCCLPP_ASSERT_DEVICE(__isShared(pointer), "this address must be in shared memory");
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Checks the alignment of a copy, and returns its address in global memory.
MSCCLPP_DEVICE_INLINE uint64_t globalAddressOfCopy(const void* global, const void* shared, uint32_t bytes) {
  MSCCLPP_ASSERT_DEVICE((weft::detail::addressOf(global) | weft::detail::addressOf(shared) | bytes) % 16 == 0,
                        "the addresses and size of a bulk copy must be multiples of 16");
  return __cvta_generic_to_global(global);
}

}  // namespace detail

/// Orders this thread's ordinary accesses to shared memory with bulk copies.
MSCCLPP_DEVICE_INLINE void bulkFence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
#endif

/// A barrier in shared memory. A phase ends when its arrivals and its expected bytes have all come.
struct BulkBarrier {
#if MSCCLPP_BULK_AVAILABLE
  /// Other threads may use it after a barrier of the block.
  MSCCLPP_DEVICE_INLINE void init(uint32_t arrivals = 1) {
    relaxedInit(arrivals);
    bulkFence();
  }

  /// For several barriers, with one `bulkFence` after the last.
  MSCCLPP_DEVICE_INLINE void relaxedInit(uint32_t arrivals = 1) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  /// Call it before the memory gets another use, or another `init`.
  MSCCLPP_DEVICE_INLINE void invalidate() {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  MSCCLPP_DEVICE_INLINE void expect(uint32_t bytes) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  MSCCLPP_DEVICE_INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  MSCCLPP_DEVICE_INLINE void arriveAndExpect(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }

  /// Whether the phase of this parity has ended. The first has parity 0.
  MSCCLPP_DEVICE_INLINE bool poll(uint32_t phase) {
    uint32_t hasEnded;
    asm volatile(
        "{ .reg .pred ended; mbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2; selp.u32 %0, 1, 0, ended; }"
        : "=r"(hasEnded)
        : "r"(address()), "r"(phase & 1U)
        : "memory");
    return hasEnded != 0;
  }

  /// Waits for that, and flips `phase`. It gives up as <weft/device/bare_wait.hpp> describes.
  MSCCLPP_DEVICE_INLINE void wait(uint32_t& phase, int64_t maxSpinCount = 10'000'000) {
    const uint32_t awaited = phase;
    const auto stall = [awaited] { return weft::detail::BareStall{weft::detail::BareWait::BulkBarrier, awaited, 0}; };
    weft::detail::waitUntil([this, awaited] { return poll(awaited); }, stall, maxSpinCount);
    phase ^= 1U;
  }

  MSCCLPP_DEVICE_INLINE uint32_t address() const { return detail::sharedAddressOf(&state_); }
#endif

  uint64_t state_;
};

#if MSCCLPP_BULK_AVAILABLE
/// Its bytes count towards the barrier, which must expect them.
MSCCLPP_DEVICE_INLINE void bulkLoad(void* shared, const void* global, uint32_t bytes, BulkBarrier& barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(detail::sharedAddressOf(shared)), "l"(detail::globalAddressOfCopy(global, shared, bytes)),
                 "r"(bytes), "r"(barrier.address())
               : "memory");
}

/// `global` may be a peer's memory.
MSCCLPP_DEVICE_INLINE void bulkStore(void* global, const void* shared, uint32_t bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;"
               :
               : "l"(detail::globalAddressOfCopy(global, shared, bytes)), "r"(detail::sharedAddressOf(shared)),
                 "r"(bytes)
               : "memory");
}

enum class BulkRedOp { Add };

/// Like `bulkStore`, but adds each element to that in `global`.
template <class T, BulkRedOp Op = BulkRedOp::Add>
MSCCLPP_DEVICE_INLINE void bulkReduceStore(void* global, const void* shared, uint32_t bytes) {
  const uint64_t to = detail::globalAddressOfCopy(global, shared, bytes);
  const uint32_t from = detail::sharedAddressOf(shared);
#define WEFT_BULK_ADD(type)                                                                                            \
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add." type " [%0], [%1], %2;" ::"l"(to), "r"(from), \
               "r"(bytes)                                                                                              \
               : "memory")
  if constexpr (std::is_same_v<T, float>) {
    WEFT_BULK_ADD("f32");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    WEFT_BULK_ADD("noftz.bf16");
  } else {
    static_assert(std::is_same_v<T, uint32_t>, "bulkReduceStore adds float, __nv_bfloat16 or uint32_t");
    WEFT_BULK_ADD("u32");
  }
#undef WEFT_BULK_ADD
}

/// Ends this thread's group of stores.
MSCCLPP_DEVICE_INLINE void bulkStoreCommit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the newest `N` of this thread's groups have landed.
template <uint32_t N = 0>
MSCCLPP_DEVICE_INLINE void bulkStoreWait() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(N) : "memory");
}

/// Waits only until they have read their source, which may then change.
template <uint32_t N = 0>
MSCCLPP_DEVICE_INLINE void bulkStoreWaitSource() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(N) : "memory");
}
#endif

}  // namespace mscclpp
