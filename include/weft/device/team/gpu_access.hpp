#pragma once

// Each byte is touched once, so none is worth a place in the multiprocessor's cache. One that is `passing` through on
// its way to or from scratch is also the first to leave the L2 cache, so that the scratch stays there.

#include <weft/device/target.hpp>

namespace weft::detail {

#if WEFT_FOR_AMD

using NativeVector [[gnu::may_alias]] = uint32_t __attribute__((ext_vector_type(4)));

__device__ __forceinline__ uint4 loadVector(const char* from, bool passing) {
  const auto* source = reinterpret_cast<const NativeVector*>(from);
  const NativeVector v = passing ? __builtin_nontemporal_load(source) : *source;
  return {v.x, v.y, v.z, v.w};
}

__device__ __forceinline__ void storeVector(char* to, uint4 v, bool passing) {
  auto* target = reinterpret_cast<NativeVector*>(to);
  const NativeVector native{v.x, v.y, v.z, v.w};
  if (passing) return __builtin_nontemporal_store(native, target);
  *target = native;
}

#else

__device__ __forceinline__ uint4 loadVector(const char* from, bool passing) {
  uint4 v;
  if (passing) {  // NOLINT(bugprone-branch-clone): it does not read the assembly
    asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from)
                 : "memory");
  } else {
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                 : "l"(from)
                 : "memory");
  }
  return v;
}

__device__ __forceinline__ void storeVector(char* to, uint4 v, bool passing) {
  if (passing) {  // NOLINT(bugprone-branch-clone): it does not read the assembly
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
  } else {
    asm volatile("st.global.cg.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
                 : "memory");
  }
}

#endif

}  // namespace weft::detail
