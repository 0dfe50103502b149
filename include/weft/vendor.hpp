#pragma once

// Whose GPUs a program is for, which must be those that its Weft was built for. HIP's compiler tells by itself. Any
// other needs `__HIP_PLATFORM_AMD__`, which Weft's CMake target and pkg-config file pass on.

// NOLINTBEGIN(readability-identifier-naming): the vendors' names
#if defined(__HIP__) || defined(__HIP_PLATFORM_AMD__)
#define WEFT_FOR_AMD 1
struct ihipEvent_t;
struct ihipStream_t;
#else
#define WEFT_FOR_AMD 0
struct CUevent_st;
struct CUstream_st;
#endif
// NOLINTEND(readability-identifier-naming)

/// Whether a GPU's compiler reads this file, in either of its passes.
#if defined(__CUDACC__) || defined(__HIP__)
#define WEFT_COMPILES_KERNELS 1
#else
#define WEFT_COMPILES_KERNELS 0
#endif

namespace weft::detail {

// What the runtime's handles point to.
#if WEFT_FOR_AMD
using EventObject = ihipEvent_t;
using StreamObject = ihipStream_t;
#else
using EventObject = CUevent_st;
using StreamObject = CUstream_st;
#endif

/// Null in a file that no GPU's compiler has read.
struct GpuKernel {
  const void* symbol = nullptr;
  /// Loads it on the current GPU, and returns a `cudaError_t`. Only the CUDA runtime that its file was linked with
  /// knows the symbol. HIP needs none.
  int (*load)(const void* symbol, void** function, int* ptxVersion) = nullptr;
};

}  // namespace weft::detail
