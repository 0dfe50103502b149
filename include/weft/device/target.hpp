#pragma once

// The headers of this folder compile for a CUDA or HIP kernel and for a CPU thread, which counts as a block of one
// lane.

#include <cstdint>
#include <weft/vendor.hpp>

#if defined(__CUDACC__)
// nvcc rewrites host code, which can change the order of a lambda's captures. The tag keeps the linker from pairing its
// lambdas with those of files that g++ has compiled alone.
#if defined(__NVCC__)
#pragma nv_diag_suppress 2648  // It warns when a template's instance repeats the tag.
#endif
#define WEFT_DEVICE_INLINE __attribute__((abi_tag("cuda"))) __host__ __device__ __forceinline__
#define WEFT_DEVICE_OUTLINE __attribute__((abi_tag("cuda"))) __host__ __device__ __noinline__ inline
#define WEFT_DEVICE_COLD WEFT_DEVICE_OUTLINE
#define WEFT_NO_INLINE __noinline__
#elif defined(__HIP__)
#include <hip/hip_runtime.h>
// The tag does the same between Clang and g++. HIP 5 defines `__noinline__` as nothing.
#define WEFT_DEVICE_INLINE __attribute__((abi_tag("hip"))) __host__ __device__ __forceinline__
#define WEFT_DEVICE_OUTLINE __attribute__((abi_tag("hip"), noinline)) __host__ __device__ inline
#define WEFT_DEVICE_COLD WEFT_DEVICE_OUTLINE
#define WEFT_NO_INLINE __attribute__((noinline))
#else
#define WEFT_DEVICE_INLINE inline __attribute__((always_inline))
#define WEFT_DEVICE_OUTLINE inline
#define WEFT_DEVICE_COLD inline __attribute__((cold))
#endif

#if defined(__CUDA_ARCH__)
#define WEFT_ON_NVIDIA 1
#else
#define WEFT_ON_NVIDIA 0
#endif
#if defined(__HIP_DEVICE_COMPILE__)
#define WEFT_ON_AMD 1
#else
#define WEFT_ON_AMD 0
#endif

#if WEFT_ON_NVIDIA || WEFT_ON_AMD
#define WEFT_ON_GPU 1
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_NO_UNROLL _Pragma("unroll 1")
#else
#define WEFT_ON_GPU 0
#define WEFT_UNROLL
#define WEFT_NO_UNROLL
#endif

#if WEFT_FOR_AMD && __has_include(<hip/hip_vector_types.h>)
#include <hip/hip_vector_types.h>
#elif __has_include(<vector_types.h>)
#include <vector_types.h>
#else
struct alignas(8) uint2 {  // NOLINT(readability-identifier-naming): CUDA's name
  unsigned int x, y;
};
struct alignas(16) ulonglong2 {  // NOLINT(readability-identifier-naming): CUDA's name
  unsigned long long x, y;
};
#endif

namespace weft::detail {

/// Where a GPU has clusters, Weft launches an even number of blocks in pairs from so many on.
inline constexpr uint32_t kFewestBlocksInPairs = 4;

/// For a kernel that waits. Many blocks that wait singly can keep another rank's pairs from ever starting.
constexpr uint64_t inPairs(uint64_t blocks) { return blocks < kFewestBlocksInPairs ? blocks : blocks / 2 * 2; }

template <class T>
WEFT_DEVICE_INLINE constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
WEFT_DEVICE_INLINE constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

template <class T>
WEFT_DEVICE_INLINE constexpr T divideUp(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
WEFT_DEVICE_INLINE constexpr T roundUp(T value, T multiple) {
  return divideUp(value, multiple) * multiple;
}

WEFT_DEVICE_INLINE uintptr_t addressOf(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

/// Whether `bytes` from `offset` lie within `capacity`, without wrapping around.
WEFT_DEVICE_INLINE constexpr bool fits(uint64_t offset, uint64_t bytes, uint64_t capacity) {
  return offset <= capacity && bytes <= capacity - offset;
}

WEFT_DEVICE_INLINE bool overlap(const void* a, uint64_t aBytes, const void* b, uint64_t bBytes) {
  return larger(addressOf(a), addressOf(b)) < smaller(addressOf(a) + aBytes, addressOf(b) + bBytes);
}

/// Has a thread of an NVIDIA GPU keep its copy of a large object in local memory, and not in its few registers.
WEFT_DEVICE_INLINE void keepInMemory([[maybe_unused]] const void* object) {
#if WEFT_ON_NVIDIA
  asm volatile("" ::"l"(object));
#endif
}

/// Ends the kernel, and with it all that the process does on this GPU.
WEFT_DEVICE_INLINE void trap() {
#if WEFT_ON_NVIDIA
  __trap();
#else
  __builtin_trap();
#endif
}

/// `&&` without its branches, each of which costs a lone GPU thread a tenth of a trip to the cache.
template <class... Conditions>
WEFT_DEVICE_INLINE constexpr bool allOf(Conditions... conditions) {
  return (static_cast<unsigned>(conditions) & ...) != 0;
}

}  // namespace weft::detail
