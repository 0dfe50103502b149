#pragma once

// HIP compiles a kernel without launch bounds for 1,024 threads, and rocSHMEM programs rely on that. nvcc takes as many
// registers as it likes, and the code for PEs that are not mapped then has too many for such a block. So the kernels
// that follow get HIP's default. Bounds that come after `__global__` replace it.

#if defined(__NVCC__) && !defined(WEFT_NO_DEFAULT_LAUNCH_BOUNDS)
#undef __global__
#define __global__ __launch_bounds__(1024) __location__(global)
#endif
